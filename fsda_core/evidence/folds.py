"""Dividing the shots for cross-validation."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import combinations

import cv2
import numpy as np
import scipy
import torch
from torchvision.ops import box_iou

from ..data import Dataset
from ..data.dataset import Record, objects
from ..data.images import read_resized

_THUMBNAIL = 48
_SHIFT = 6  # of its pixels: how far the camera may have moved between near copies
_ALIKE = 0.85
_SAME_PLACE_IOU = 0.3


@dataclass(frozen=True)
class Folds:
    """
    Attributes:
        groups: for each image, a number that its near copies share.
        held_out_in: for each image, its fold.
    """

    shots: Dataset
    groups: list[int]
    held_out_in: list[int]

    @classmethod
    def divide(cls, shots: Dataset, count: int) -> "Folds":
        """Into at most `count` folds, over which each class is spread, the rarest first."""
        groups = near_copies(shots)
        shown: dict[int, set[int]] = {group: set() for group in groups}
        for group, record in zip(groups, shots.records, strict=True):
            shown[group] |= {box["category_id"] for box in objects(record)}
        frequency = Counter(category for classes in shown.values() for category in classes)
        rarest = {
            group: min(((frequency[c], c) for c in classes), default=(len(groups) + 1, 0))
            for group, classes in shown.items()
        }
        # So that every fold has boxes to train on.
        count = min(count, sum(map(bool, shown.values())))
        order = sorted(shown, key=rarest.__getitem__)
        return cls(shots, groups, [order.index(group) % count for group in groups])

    def training_shots(self) -> list[Dataset]:
        """For each fold, the other folds' images. Empty if there is one fold."""
        pairs = list(zip(self.shots.records, self.held_out_in, strict=True))
        count = max(self.held_out_in) + 1
        return [
            replace(self.shots, records=[record for record, own in pairs if own != fold])
            for fold in range(count if count > 1 else 0)
        ]


def near_copies(dataset: Dataset) -> list[int]:
    """
    A group's number for each image. Near copies look alike, mirrored or not, and have their boxes
    in the same places: all frames of a fixed camera look alike.
    """
    views = list(map(_view, dataset.records))
    linked = np.eye(len(views), dtype=bool)
    for (i, first), (j, second) in combinations(enumerate(views), 2):
        linked[i, j] = _same_scene(first, second) or _same_scene(first, _mirrored(second))
    return scipy.sparse.csgraph.connected_components(linked, directed=False)[1].tolist()


_View = tuple[np.ndarray, torch.Tensor]  # a grey thumbnail, and the boxes in it


def _view(record: Record) -> _View:
    size = torch.tensor([record["width"], record["height"]])
    image = read_resized(record, _THUMBNAIL, _THUMBNAIL)
    boxes = torch.tensor([box["bbox"] for box in objects(record)]).view(-1, 4)
    return image.mean(2, dtype=np.float32), boxes * _THUMBNAIL / size.repeat(2)


def _mirrored(view: _View) -> _View:
    image, boxes = view[0], view[1].clone()
    boxes[:, ::2] = _THUMBNAIL - boxes[:, [2, 0]]
    return image[:, ::-1].copy(), boxes


def _same_scene(first: _View, second: _View) -> bool:
    middle = second[0][_SHIFT:-_SHIFT, _SHIFT:-_SHIFT]
    _, likeness, _, place = cv2.minMaxLoc(cv2.matchTemplate(first[0], middle, cv2.TM_CCOEFF_NORMED))
    if likeness < _ALIKE or not (len(first[1]) and len(second[1])):
        return likeness >= _ALIKE and len(first[1]) == len(second[1])
    # The shift is known to a pixel, which is more than a small object's size.
    slack = torch.tensor([-1, -1, 1, 1])
    overlaps = box_iou(
        first[1] + slack, second[1] + slack + torch.tensor([*place, *place]) - _SHIFT
    )
    return bool(torch.cat([overlaps.amax(0), overlaps.amax(1)]).median() > _SAME_PLACE_IOU)
