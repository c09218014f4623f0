"""
Shapes: N images, A anchors a level, an HxW grid, C classes. A slot is one anchor at one cell, and
has 5 + C fields: x, y, width, height, objectness, then the classes.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert

from .spec import STRIDES

OBJECTNESS = 4
FIRST_CLASS = 5


class YoloHead(nn.Module):
    anchors: Tensor  # [levels, A, 2]: width and height in pixels

    def __init__(self, in_channels: Sequence[int], anchors: Tensor, num_classes: int) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.strides = list(STRIDES.values())
        self.register_buffer("anchors", anchors)
        outputs = anchors.shape[1] * (FIRST_CLASS + num_classes)
        self.predictors = nn.ModuleList(nn.Conv2d(inputs, outputs, 1) for inputs in in_channels)
        for (weight, bias), stride in zip(self._fields(), self.strides, strict=True):
            # Priors: eight objects in a 640-pixel image, and classes equally likely.
            bias[:, OBJECTNESS] += math.log(8 / (640 / stride) ** 2)
            bias[:, FIRST_CLASS:] += math.log(0.6 / (num_classes - 0.99999))
            if num_classes == 1:
                # No loss trains a lone class, yet it multiplies the score: hold it at its prior.
                weight[:, FIRST_CLASS:] = 0

    def forward(self, pyramid: Sequence[Tensor]) -> list[Tensor]:
        """Float32 logits, `[N,A,H,W,5+C]` for each level."""
        outputs = (
            predictor(x).float() for predictor, x in zip(self.predictors, pyramid, strict=True)
        )
        # Not `unflatten`, which would fix the grid's size in an ONNX graph.
        return [
            x.view(x.shape[0], self.anchors.shape[1], -1, *x.shape[2:]).permute(0, 1, 3, 4, 2)
            for x in outputs
        ]

    def decode(self, logits: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """`[N,slots,4]` corners in pixels and `[N,slots,C]` scores, by level, cell and anchor."""
        boxes, scores = [], []
        for level, anchors, stride in zip(logits, self.anchors, self.strides, strict=True):
            fields, cells = level[..., :4].movedim(4, 0), grid_cells(level)[:, None, None]
            centres, sizes = decode_boxes(fields, cells, anchors.T[:, None, :, None, None], stride)
            boxes.append(torch.cat([centres, sizes]).permute(1, 3, 4, 2, 0).flatten(1, 3))
            # In the order of memory, which with many classes is several times as quick.
            chances = level.movedim(1, 3).flatten(1, 3).sigmoid()
            scores.append(chances[..., OBJECTNESS, None] * chances[..., FIRST_CLASS:])
        return box_convert(torch.cat(boxes, dim=1), "cxcywh", "xyxy"), torch.cat(scores, dim=1)

    def inherit(self, other: "YoloHead", origins: Sequence[int | None]) -> None:
        """
        Take over another head's box and objectness outputs, and for each class the output that
        `origins` names among the other's classes, if any.

        A lone class has no trained output to give or take, so none moves to or from such a head
        unless both are one.
        """
        fields = [(field, field) for field in range(FIRST_CLASS)]
        if (self.num_classes == 1) == (other.num_classes == 1):
            fields += [
                (FIRST_CLASS + index, FIRST_CLASS + origin)
                for index, origin in enumerate(origins)
                if origin is not None
            ]
        ours, theirs = map(list, zip(*fields, strict=True))
        for level, other_level in zip(self._fields(), other._fields(), strict=True):
            for tensor, other_tensor in zip(level, other_level, strict=True):
                tensor[:, ours] = other_tensor[:, theirs].to(tensor)

    def _fields(self) -> list[list[Tensor]]:
        """For each level, writable views of the weight and the bias as `[A,5+C,...]`."""
        shape = (self.anchors.shape[1], -1)
        return [
            [tensor.detach().unflatten(0, shape) for tensor in predictor.parameters()]
            for predictor in self.predictors
        ]


def grid_cells(level: Tensor) -> Tensor:
    """`[2,H,W]`: the column and the row of each cell of a level's logits."""
    rows, columns = (torch.arange(n, device=level.device) for n in level.shape[2:4])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"))


def decode_boxes(
    logits: Tensor, cells: Tensor, anchors: Tensor, stride: int
) -> tuple[Tensor, Tensor]:
    """`[4,...]` logits at `[2,...]` cells and anchors -> centres and sizes in pixels, likewise."""
    offsets, scales = (2 * logits.sigmoid()).split(2)
    return (offsets - 0.5 + cells) * stride, scales.square() * anchors
