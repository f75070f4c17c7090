"""A small network that trains in minutes on a CPU."""

from torch import Tensor, nn

from everlearn.encoders.convolution import SmallMapConv2d

WIDTH = 512


class SpatialMean(nn.Module):
    """Unlike AdaptiveAvgPool2d, its gradient stays channels-last."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).sum((1, 2)) / maps.shape[2:].numel()


def convnet(image_size: int) -> nn.Sequential:
    """No map is below 4×4 at 32 px: CPU convolutions run at a third of their speed there."""
    # channels, kernel, stride
    layers = [(32, 4, 2), (64, 3, 2), (128, 3, 1), (256, 3, 2), (WIDTH, 1, 1)]
    if image_size > 48:
        layers.insert(2, (64, 3, 2))
    stages, before = [], 3
    for channels, kernel, stride in layers:
        kind = SmallMapConv2d if channels >= 256 else nn.Conv2d
        convolution = kind(before, channels, kernel, stride, (kernel - 1) // 2, bias=False)
        stages.append(nn.Sequential(convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)))
        before = channels
    return nn.Sequential(*stages, SpatialMean())
