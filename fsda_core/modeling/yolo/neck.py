import torch
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from .spec import STRIDES, YoloSpec


class PathAggregationNeck(nn.Module):
    """YOLOv5's layers 10 to 23: a top-down pass, then a bottom-up one."""

    def __init__(self, spec: YoloSpec, input_shape: dict[str, ShapeSpec]) -> None:
        super().__init__()
        c3, c4, c5 = (input_shape[name].channels for name in STRIDES)
        p3, p4, p5 = (spec.channels(width) for width in (256, 512, 1024))
        self.out_channels = [p3, p4, p5]

        self.lateral5 = spec.conv(c5, 512)
        self.top_down4 = spec.block(p4 + c4, 512, 3, shortcut=False)
        self.lateral4 = spec.conv(p4, 256)
        self.top_down3 = spec.block(p3 + c3, 256, 3, shortcut=False)
        self.downsample3 = spec.conv(p3, 256, kernel=3, stride=2)
        self.bottom_up4 = spec.block(2 * p3, 512, 3, shortcut=False)
        self.downsample4 = spec.conv(p4, 512, kernel=3, stride=2)
        self.bottom_up5 = spec.block(2 * p4, 1024, 3, shortcut=False)

    def forward(self, features: dict[str, Tensor]) -> list[Tensor]:
        lateral5 = self.lateral5(features["c5"])
        lateral4 = self.lateral4(self.top_down4(_join_upsampled(lateral5, features["c4"])))
        p3 = self.top_down3(_join_upsampled(lateral4, features["c3"]))
        p4 = self.bottom_up4(torch.cat([self.downsample3(p3), lateral4], dim=1))
        p5 = self.bottom_up5(torch.cat([self.downsample4(p4), lateral5], dim=1))
        return [p3, p4, p5]


def _join_upsampled(coarse: Tensor, fine: Tensor) -> Tensor:
    return torch.cat([F.interpolate(coarse, scale_factor=2.0, mode="nearest"), fine], dim=1)
