"""Small networks that train in minutes on a CPU."""

from torch import Tensor, nn

from everlearn.models.convolution import SmallMapConv2d


class SpatialMean(nn.Module):
    """The mean over a map. Unlike AdaptiveAvgPool2d's, its gradient stays channels-last."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).sum((1, 2)) / maps.shape[2:].numel()


def _stage(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    kind = SmallMapConv2d if outputs >= 256 else nn.Conv2d
    convolution = kind(inputs, outputs, kernel, stride, min(kernel // 2, 1), bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def convnet(image_size: int) -> nn.Sequential:
    """A plain convnet. No map is below 4×4 at 32 px, where a CPU runs at a third of its speed."""
    return nn.Sequential(
        _stage(3, 32, 4, stride=2),
        _stage(32, 64, 3, stride=2),
        *([_stage(64, 64, 3, stride=2)] if image_size > 48 else []),
        _stage(64, 128, 3),
        _stage(128, 256, 3, stride=2),
        _stage(256, 512, 1),
        SpatialMean(),
    )


def widenet(image_size: int) -> nn.Sequential:
    """Shallow, with many features, and with maps of 4×4 still on views of half the size."""
    stride = max(1, round(image_size / 32))
    return nn.Sequential(
        _stage(3, 32, stride + 2, stride).append(nn.MaxPool2d(2)),
        _stage(32, 96, 3).append(nn.MaxPool2d(2)),
        _stage(96, 192, 3),
        _stage(192, 1024, 1),
        SpatialMean(),
    )


SMALL_NETWORKS = {"convnet": convnet, "widenet": widenet}
