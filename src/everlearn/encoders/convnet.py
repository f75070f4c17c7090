"""A small network that trains in minutes on a CPU."""

from torch import Tensor, nn

WIDTH = 512


class SpatialMean(nn.Module):
    """Unlike AdaptiveAvgPool2d, its gradient stays channels-last."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).mean((1, 2))


def convnet(image_size: int) -> nn.Sequential:
    """No map is below 4×4 at 32 px: CPU convolutions run at a third of their speed there."""
    # channels, kernel, stride
    layers = [(32, 4, 2), (64, 3, 2), (128, 3, 1), (256, 3, 2), (WIDTH, 1, 1)]
    if image_size > 48:
        layers.insert(2, (64, 3, 2))
    stages, before = [], 3
    for channels, kernel, stride in layers:
        convolution = nn.Conv2d(before, channels, kernel, stride, (kernel - 1) // 2, bias=False)
        stages.append(nn.Sequential(convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)))
        before = channels
    return nn.Sequential(*stages, SpatialMean())
