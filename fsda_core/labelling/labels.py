"""What the page edits, and how an edit joins the changes that were made elsewhere meanwhile."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..data.classes import find_classes, merge_classes

# A draft's boxes are only suggestions. Unreviewed ones are a model's too, but are trained on.
DRAFT, ACCEPTED, UNREVIEWED, REJECTED = STATUSES = ("draft", "accepted", "unreviewed", "rejected")


class Box(NamedTuple):
    name: str
    x0: float
    y0: float
    x1: float
    y1: float


@dataclass(frozen=True)
class LabelledImage:
    id: str  # names this picture and no other, from one command to the next
    size: Sequence[int]  # width and height
    status: str
    boxes: list[Box]


@dataclass(frozen=True)
class Labels:
    classes: list[str]  # on offer; some may have no box
    images: list[LabelledImage]

    def with_edit(self, edit: dict[str, Any]) -> tuple["Labels", str | None]:
        """
        An edit has the `image`'s id, and the `classes`, `status` and `boxes` that its tab showed
        `before` and `after` it. Only the difference is applied, so a tab that is behind erases
        nothing. Also returns what the person should be told. Raises ValueError.
        """
        ids = [image.id for image in self.images]
        if edit["image"] not in ids:
            raise ValueError("its image is no longer in the label file")
        image = self.images[index := ids.index(edit["image"])]
        before, after, place = edit["before"], edit["after"], f"image {index + 1}"
        old_classes, new_classes = (checked_classes(side["classes"]) for side in (before, after))
        known = merge_classes(self.classes, old_classes, new_classes)
        old, new = (checked_boxes(s["boxes"], known, image.size, place) for s in (before, after))
        if after["status"] not in STATUSES:
            raise ValueError(f"{place}'s status must be one of {', '.join(STATUSES)}")

        unseen_rejection = image.status == REJECTED != before["status"]
        keeps_status = unseen_rejection or before["status"] == after["status"]
        status = image.status if keeps_status else after["status"]
        images = list(self.images)
        images[index] = replace(image, status=status, boxes=_merged(image.boxes, old, new))
        in_use = (box.name for each in images for box in each.boxes)
        classes = merge_classes(_merged(self.classes, old_classes, new_classes), in_use)
        as_shown = (status, sorted(images[index].boxes)) == (after["status"], sorted(new))
        notice = f"Check {place}: it was also changed elsewhere, and both changes are kept."
        return Labels(classes, images), None if as_shown else notice


class LabelStore(Protocol):
    """A label file of any format, with its pictures."""

    path: Path
    views: Sequence[str]  # the first is the image itself; others show its objects in another look

    def read(self) -> Labels: ...

    def write(self, labels: Labels) -> None:
        """Store an edited copy of what `read` last returned."""

    def picture(self, view: str, index: int) -> np.ndarray:
        """`[H,W,3]` uint8 RGB."""


def checked_classes(classes: Any) -> list[str]:
    if not isinstance(classes, list) or not all(isinstance(n, str) and n.strip() for n in classes):
        raise ValueError("the classes must be a list of names")
    return merge_classes(classes)


def checked_boxes(
    boxes: Sequence[Any], classes: Sequence[str], size: Sequence[int], place: str
) -> list[Box]:
    """Rows of `[class,x0,y0,x1,y1]`, spelt as in `classes` and clipped. Raises ValueError."""
    checked = []
    for name, *corners in boxes:
        (index,) = find_classes([str(name)], classes)
        if index is None:
            raise ValueError(f"{place} has a {name!r}, which is not among the classes")
        if len(corners) != 4 or not all(math.isfinite(float(value)) for value in corners):
            raise ValueError(f"{place}'s boxes must be [class, x0, y0, x1, y1]")
        (x0, x1), (y0, y1) = (
            sorted(min(max(float(value), 0.0), side) for value in corners[axis::2])
            for axis, side in enumerate(size)
        )
        if x0 == x1 or y0 == y1:
            raise ValueError(f"{place} has a box with no area inside its image")
        checked.append(Box(classes[index], x0, y0, x1, y1))
    return checked


def _merged(current: list[Any], before: list[Any], after: list[Any]) -> list[Any]:
    """`current` with the change from `before` to `after`. Applying it twice does no more."""
    if current == before:
        return after
    kept = [item for item in current if item in after or item not in before]
    return kept + [item for item in after if item not in before and item not in kept]
