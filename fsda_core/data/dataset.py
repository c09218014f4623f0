import hashlib
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.structures import BoxMode

from ..errors import UserError, some_of
from .classes import find_classes, missing_classes
from .collage import MIN_BOX_SIDE

Record = dict[str, Any]


@dataclass(frozen=True)
class Dataset:
    """
    Images with their boxes. Nothing that takes one knows which format it came from.

    Attributes:
        name: the registered name or the path, for messages.
        records: Detectron2 dataset dicts. Sizes are checked against the files. Boxes are
            `XYXY_ABS`, inside their image and not empty; `category_id` indexes `classes`. A
            record may also have a :class:`PixelRule` as `pixels`, and either a `scale` to crop it
            at or its own long `side` to train at.
        category_ids: the label file's own id for each class.
        labelled: False for bare images, where no box does not mean no object.
        format: for messages.
        own_classes: the names in its files, before any class map.
        other_splits: those that its files have and that were not read.
    """

    name: str
    records: list[Record]
    classes: list[str]
    category_ids: list[int | str]
    labelled: bool = True
    format: str = "COCO"
    own_classes: Sequence[str] = ()
    other_splits: Sequence[str] = ()

    def count(self, wanted: Callable[[Record], bool] = bool) -> dict[str, int]:
        """How many of the `wanted` boxes each class has. Classes with none are left out."""
        boxes = (box for record in self.records for box in record["annotations"])
        counts = Counter(box["category_id"] for box in filter(wanted, boxes))
        return {name: counts[index] for index, name in enumerate(self.classes) if counts[index]}

    def box_counts(self) -> dict[str, int]:
        return self.count(lambda box: not box["iscrowd"])

    def scored_counts(self) -> dict[str, int]:
        """Difficult boxes are trained on and not scored."""
        return self.count(lambda box: not (box["iscrowd"] or box.get("difficult")))

    def most_boxes(self) -> int:
        """The number of boxes in the most crowded image."""
        return max(len(objects(record)) for record in self.records)

    def folder(self) -> Path:
        """The deepest folder that holds all the images."""
        parents = {os.path.dirname(os.path.abspath(r["file_name"])) for r in self.records}
        return Path(os.path.commonpath(list(parents)))

    def box_sizes(self, long_side: int | None = None) -> np.ndarray:
        """`[K,2]`: the objects' widths and heights, as they are or as trained on at `long_side`."""
        boxes, scales = [], []
        for record in self.records:
            boxes += (own := [box["bbox"] for box in objects(record)])
            scales += [training_scale(record, long_side) if long_side else 1] * len(own)
        corners = np.array(boxes).reshape(-1, 4) * np.array(scales)[:, None]
        sizes = corners[:, 2:] - corners[:, :2]
        return sizes[sizes.min(axis=1) > MIN_BOX_SIDE] if long_side else sizes

    def records_for(self, classes: Sequence[str]) -> list[Record]:
        """The records for training: without crowds, and with `category_id` indexing `classes`."""
        used = list(self.box_counts())
        found = dict(zip(used, find_classes(used, classes), strict=True))
        indices = list(map(found.get, self.classes))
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
        return f"{self.heading()}, {counts or 'no boxes'}"

    def heading(self) -> str:
        without = f", without the splits {some_of(self.other_splits)}" if self.other_splits else ""
        return (
            f"{self.name} ({self.format}{without}): {len(self.records)} images in {self.folder()}"
        )


def training_scale(record: Record, long_side: int) -> float:
    return record.get("scale") or record.get("side", long_side) / max(
        record["width"], record["height"]
    )


def objects(record: Record) -> list[Record]:
    """A record's annotations without the crowd regions."""
    return [box for box in record["annotations"] if not box["iscrowd"]]


def annotation(
    corners: Sequence[float], category: int, crowd: bool = False, difficult: bool = False
) -> Record:
    return {
        "bbox": list(corners),
        "bbox_mode": BoxMode.XYXY_ABS,
        "category_id": category,
        "iscrowd": int(crowd),
        **({"difficult": True} if difficult else {}),
    }


def to_coco(dataset: Dataset) -> dict[str, Any]:
    """A data set as COCO JSON's content. All ids count from 1: pycocotools takes 0 for no match."""
    images, annotations = [], list[Record]()
    for image_id, record in enumerate(dataset.records, start=1):
        images.append({"id": image_id} | {k: record[k] for k in ("file_name", "width", "height")})
        for box in record["annotations"]:
            x0, y0, x1, y1 = box["bbox"]
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": box["category_id"] + 1,
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "segmentation": [],  # CVAT requires this, and "licenses"
                    "area": (x1 - x0) * (y1 - y0),
                    "iscrowd": box["iscrowd"],
                    **({"difficult": 1} if box.get("difficult") else {}),
                }
            )
    categories = [{"id": i, "name": name} for i, name in enumerate(dataset.classes, start=1)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    return {"info": {}, "licenses": [], **content}
