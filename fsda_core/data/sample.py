from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor


class Unlabelled(NamedTuple):
    """Parts of a training image in which objects of some classes may be there without a box."""

    areas: Tensor  # [R,4] corners
    classes: Tensor  # indices


def unlabelled_masks(
    images: Sequence[Unlabelled | None], points: Tensor, num_classes: int
) -> tuple[Tensor, Tensor]:
    """`[N,...]`, which of `[...,2]` points are in such an area, and `[N,C]`, its classes."""
    covered = torch.zeros(len(images), *points.shape[:-1], dtype=torch.bool)
    classes, points = torch.zeros(len(images), num_classes, dtype=torch.bool), points[..., None, :]
    for index, image in enumerate(images):
        if image:
            near, far = image.areas.chunk(2, dim=1)
            covered[index] = ((points >= near) & (points < far)).all(-1).any(-1)
            classes[index, image.classes] = True
    return covered, classes


class Domain(IntEnum):
    SOURCE = 0
    TARGET = 1  # the shots
    UNLABELLED = 2  # further target images, for the mean teacher


@dataclass(frozen=True)
class Sample:
    """An image on its way through augmentation. Its arrays may be cached: never write to them."""

    image: np.ndarray  # [H,W,3] uint8 RGB
    boxes: np.ndarray  # [K,4] float: x0, y0, x1, y1 in pixels
    classes: np.ndarray  # [K] int64
    domains: np.ndarray  # [K] int64: the Domain of the object in each box
    # [R,4]: where objects may lack a box. All of a shot, or what a teacher is unsure of.
    open_areas: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))

    def instances(self) -> Instances:
        return Instances(
            self.image.shape[:2],
            gt_boxes=Boxes(torch.tensor(self.boxes)),
            gt_classes=torch.tensor(self.classes),
            gt_domain=torch.tensor(self.domains),
        )
