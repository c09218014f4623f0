"""
A pyramid of three levels, and a box and scores for each of its cells.

Shapes: N images, P cells over all levels, C classes.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from ..fusion import ConvBatchNorm

STRIDES = (8, 16, 32)
BINS = 16  # of the distance from a cell's centre to each side of its box, in cells
_PRIOR_SCORE = 0.004


class Conv(ConvBatchNorm):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.bn = nn.BatchNorm2d(outputs)
        self.act = nn.SiLU()


class Neck(nn.Module):
    def __init__(self, shapes: Mapping[str, ShapeSpec]) -> None:
        super().__init__()
        channels = shapes["c4"].channels
        self.detail = Conv(shapes["c3"].channels, channels, kernel=1)
        self.levels = nn.ModuleList(Conv(channels, channels) for _ in STRIDES)
        self.down = nn.ModuleList(Conv(channels, channels, stride=2) for _ in STRIDES[1:])

    def forward(self, features: dict[str, Tensor]) -> list[Tensor]:
        c3, c4 = features["c3"], features["c4"]
        p3 = self.levels[0](self.detail(c3) + F.interpolate(c4, scale_factor=2.0, mode="bilinear"))
        p4 = self.levels[1](c4 + self.down[0](p3))
        return [p3, p4, self.levels[2](F.avg_pool2d(c4, 2) + self.down[1](p4))]


class Cells(NamedTuple):
    """What the head predicts, in float32."""

    centres: Tensor  # [P,2]: x and y in pixels
    strides: Tensor  # [P,1]
    logits: Tensor  # [N,P,C]
    bins: Tensor  # [N,P,4,BINS]: log-probabilities, for the left, top, right and bottom
    boxes: Tensor  # [N,P,4]: corners, at the bins' means


class AnchorFreeHead(nn.Module):
    """
    Distributions over the sides (Li et al., 2020). The levels share their weights, so that a few
    boxes teach all of them, but each has its own batch statistics.
    """

    def __init__(self, channels: int, num_classes: int) -> None:
        super().__init__()
        self.class_tower, self.box_tower = _Tower(channels, 1), _Tower(channels, 2)
        self.scores = nn.Conv2d(channels, num_classes, 1)
        self.sides = nn.Conv2d(channels, 4 * BINS, 1)
        self.scores.bias = nn.Parameter(torch.full((num_classes,), math.log(_PRIOR_SCORE)))
        self.sides.bias = nn.Parameter(-0.25 * torch.arange(BINS).repeat(4))  # small boxes at first

    def forward(self, levels: Sequence[Tensor]) -> Cells:
        logits, bins = (
            torch.cat([last(tower(x, i)).flatten(2).mT for i, x in enumerate(levels)], 1).float()
            for tower, last in ((self.class_tower, self.scores), (self.box_tower, self.sides))
        )
        grid = torch.cat([_grid(x, stride) for x, stride in zip(levels, STRIDES, strict=True)])
        centres, strides = grid[:, :2], grid[:, 2:]
        bins = bins.unflatten(2, (4, BINS)).log_softmax(3)
        sides = (bins.exp() * torch.arange(BINS, device=bins.device)).sum(3) * strides
        boxes = torch.cat([centres - sides[..., :2], centres + sides[..., 2:]], dim=2)
        return Cells(centres, strides, logits, bins, boxes)


class _Tower(nn.Module):
    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, padding=1, bias=False) for _ in range(depth)
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels) for _ in range(depth * len(STRIDES)))

    def forward(self, x: Tensor, level: int) -> Tensor:
        for index, conv in enumerate(self.convs):
            x = F.silu(self.norms[index * len(STRIDES) + level](conv(x)))
        return x


def _grid(level: Tensor, stride: int) -> Tensor:
    """`[H*W,3]`: each cell's centre and its stride."""
    rows, columns = (torch.arange(n, device=level.device) + 0.5 for n in level.shape[2:])
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    return stride * torch.stack([x, y, torch.ones_like(x)], dim=2).flatten(0, 1)
