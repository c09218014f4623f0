"""
What a training step is given: a few tensors of fixed shape.

Shapes: N images, K places for boxes and R for ignored regions in each, C classes. Boxes and
regions are corners (x0, y0, x1, y1) in pixels, and all zero where they only pad.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


class Domain(IntEnum):
    SOURCE = 0
    TARGET = 1  # the shots
    UNLABELLED = 2  # further target images, which only a model has labelled


class Targets(NamedTuple):
    boxes: Tensor  # [N,K,4]
    classes: Tensor  # [N,K]
    valid: Tensor  # [N,K]: False for padding
    domains: Tensor  # [N,K]: the source or the target; one image can hold objects of both
    model_labelled: Tensor  # [N,K]
    # [N,K], from 0 to 1: a box's weight in each task. With 0 it is still not background.
    class_weights: Tensor
    box_weights: Tensor
    ignored: Tensor  # [N,R,4]: regions in which objects may lack a box
    ignored_classes: Tensor  # [N,R,C]: which classes those may be of
    image_weights: Tensor  # [N], 0 or 1. An image with 0 teaches nothing, not even background
    sizes: Tensor  # [N,2]: each image's width and height. The batch is padded right and below

    @classmethod
    def of(cls, images: Sequence[Instances], device: torch.device | str = "cpu") -> "Targets":
        """From `gt_boxes`, `gt_classes` and any `gt_domain`, `gt_cls_weight` or `gt_box_weight`."""

        def padded(rows: Sequence[Tensor]) -> Tensor:
            spare = rows[0].new_zeros(1, *rows[0].shape[1:])  # K is never 0
            return pad_sequence([*rows, spare], batch_first=True)[:-1].to(device)

        def field(name: str, default: float) -> Tensor:
            given = (x.get(name) if x.has(name) else torch.full((len(x),), default) for x in images)
            return padded([values.to(device) for values in given])

        valid = padded([torch.ones(len(x), dtype=torch.bool) for x in images])
        return cls(
            boxes=padded([x.gt_boxes.tensor for x in images]),
            classes=field("gt_classes", 0),
            valid=valid,
            domains=field("gt_domain", Domain.SOURCE),
            model_labelled=torch.zeros_like(valid),
            class_weights=field("gt_cls_weight", 1.0),
            box_weights=field("gt_box_weight", 1.0),
            ignored=torch.zeros(len(images), 0, 4, device=device),
            ignored_classes=valid.new_zeros(len(images), 0, 1),
            image_weights=torch.ones(len(images), device=device),
            sizes=torch.tensor([x.image_size[::-1] for x in images], device=device),
        )

    def instances(self) -> list[Instances]:
        """Without the padding, for a library that needs that. It waits for the device."""
        return [
            Instances(
                (round(height), round(width)),
                gt_boxes=Boxes(self.boxes[index]),
                gt_classes=self.classes[index],
                gt_cls_weight=self.class_weights[index],
                gt_box_weight=self.box_weights[index],
            )[self.valid[index]]
            for index, (width, height) in enumerate(self.sizes.tolist())
        ]

    def rows(self, index: slice | Tensor) -> "Targets":
        return Targets(*(values[index] for values in self))

    def open_classes(self, points: Tensor) -> Tensor | None:
        """
        `[P,2]` or `[N,P,2]` points (x, y) -> `[N,P,C]`: the classes of which an object there may
        lack a box. None if there are no ignored regions.
        """
        if not self.ignored.shape[1]:
            return None
        x, y = points[..., None].unbind(-2)
        x0, y0, x1, y1 = self.ignored[:, None].unbind(-1)
        inside = (x >= x0) & (x < x1) & (y >= y0) & (y < y1)
        return inside.float() @ self.ignored_classes.float() > 0


class Batch(NamedTuple):
    images: Tensor  # [N,3,H,W]: RGB in 0..255, as bytes or floats
    targets: Targets
    domains: Tensor  # [N], in rising order: that of the image which each was built around
    step: Tensor  # from 0
