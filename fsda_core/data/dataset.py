import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.structures import BoxMode

from ..errors import UserError, some_of
from ..log import logger
from .classes import find_classes, missing_classes
from .transforms import MIN_BOX_SIDE

Record = dict[str, Any]


@dataclass(frozen=True)
class Dataset:
    """
    Images with their boxes. Nothing that takes one knows which format it came from.

    Attributes:
        name: the registered name or the path, for messages.
        records: Detectron2 dataset dicts. Sizes are checked against the files. Boxes are
            `XYXY_ABS`, inside their image and not empty; `category_id` indexes `classes`.
        category_ids: the label file's own id for each class.
        labelled: False for bare images, where no box does not mean no object.
    """

    name: str
    records: list[Record]
    classes: list[str]
    category_ids: list[int | str]
    labelled: bool = True

    def box_counts(self) -> dict[str, int]:
        """How many boxes each class has, crowds aside. Classes with none are left out."""
        counts = Counter(box["category_id"] for record in self.records for box in objects(record))
        return {name: counts[index] for index, name in enumerate(self.classes) if counts[index]}

    def most_boxes(self) -> int:
        """The number of boxes in the most crowded image."""
        return max(len(objects(record)) for record in self.records)

    def folder(self) -> Path:
        """The deepest folder that holds all the images."""
        parents = {os.path.dirname(os.path.abspath(r["file_name"])) for r in self.records}
        return Path(os.path.commonpath(list(parents)))

    def box_sizes(self, long_side: int) -> np.ndarray:
        """`[K,2]`: with images scaled to `long_side`, the sizes that augmentation does not drop."""
        boxes = np.array(
            [
                np.multiply(box["bbox"], long_side / max(record["width"], record["height"]))
                for record in self.records
                for box in objects(record)
            ]
        ).reshape(-1, 4)
        sizes = boxes[:, 2:] - boxes[:, :2]
        return sizes[sizes.min(axis=1) > MIN_BOX_SIDE]

    def records_for(self, classes: Sequence[str]) -> list[Record]:
        """The records for training: without crowds, and with `category_id` indexing `classes`."""
        indices = find_classes(self.classes, classes)
        return [
            {
                **record,
                "annotations": [
                    {**box, "category_id": indices[box["category_id"]]} for box in objects(record)
                ],
            }
            for record in self.records
        ]

    def require_boxes(self, remedy: str = "") -> None:
        if not self.box_counts():
            count = len(self.records)
            raise UserError(f"{self.name} has {count} images but no boxes. {remedy}".strip())

    def require_class_among(self, classes: Sequence[str], owner: str) -> None:
        """Refuse a set that has no box of any of `classes`, which are those of `owner`."""
        own = list(self.box_counts()) or self.classes
        if missing_classes(own, classes) == own:
            raise UserError(
                f"{self.name} ({some_of(own)}) has no class in common with {owner} "
                f"({some_of(classes)}). Classes match by name: rename them to agree."
            )

    def image_digest(self) -> str:
        """A hash of the image files, wherever they are."""
        digest = hashlib.sha256()
        for record in self.records:
            digest.update(Path(record["file_name"]).read_bytes())
        return digest.hexdigest()

    def digest(self) -> str:
        """A hash of the images and the labels."""
        labels = [
            [(b["category_id"], b["bbox"], b["iscrowd"]) for b in r["annotations"]]
            for r in self.records
        ]
        return hashlib.sha256(
            repr((self.image_digest(), self.classes, labels)).encode()
        ).hexdigest()

    def summary(self) -> str:
        counts = some_of((f"{count} {name}" for name, count in self.box_counts().items()), 12)
        return f"{self.name}: {len(self.records)} images in {self.folder()}, {counts or 'no boxes'}"


def objects(record: Record) -> list[Record]:
    """A record's annotations without the crowd regions."""
    return [box for box in record["annotations"] if not box["iscrowd"]]


def annotation(corners: Sequence[float], category: int, crowd: bool = False) -> Record:
    return {
        "bbox": list(corners),
        "bbox_mode": BoxMode.XYXY_ABS,
        "category_id": category,
        "iscrowd": int(crowd),
    }


def sticks_out(box: Record, record: Record) -> bool:
    """Whether a box leaves its image by more than rounding explains."""
    xs, ys = box["bbox"][0::2], box["bbox"][1::2]
    return max(-min(*xs, *ys), max(xs) - record["width"], max(ys) - record["height"]) > 2


def clip_boxes(records: Sequence[Record], origin: str) -> None:
    """Clip boxes to their images in place. Those left with no area are dropped and reported."""
    if count := sum(sticks_out(box, record) for record in records for box in record["annotations"]):
        logger.warning(f"{origin}: {count} boxes stick out of their image, and are clipped.")
    dropped = []
    for record in records:
        kept = []
        for box in record["annotations"]:
            xs = sorted(min(max(x, 0.0), record["width"]) for x in box["bbox"][0::2])
            ys = sorted(min(max(y, 0.0), record["height"]) for y in box["bbox"][1::2])
            if xs[0] < xs[1] and ys[0] < ys[1]:
                kept.append({**box, "bbox": [xs[0], ys[0], xs[1], ys[1]]})
            else:
                dropped.append(record["file_name"])
        record["annotations"] = kept
    if dropped:
        logger.warning(
            f"{origin}: skipped {len(dropped)} boxes with no area inside their image, "
            f"in {some_of(dict.fromkeys(dropped), 3)}."
        )
