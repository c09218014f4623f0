"""
The paper's four benchmarks, registered under $DETECTRON2_DATASETS in the layouts that they are
downloaded in. docs/paper-benchmarks.md shows those, and where we depart from the authors' labels.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import load_coco_json

from fsda_core.data import load_dataset
from fsda_core.data.builtin import downloaded
from fsda_core.data.classes import find_classes
from fsda_core.data.dataset import Record, annotation, objects
from fsda_core.data.images import PixelRule, inspect_image
from fsda_core.data.problems import Problems
from fsda_core.data.readers.cityscapes import CLASSES as CITYSCAPES_CLASSES
from fsda_core.data.readers.values import number
from fsda_core.errors import UserError, some_of
from fsda_core.parsing import read_lines

# The draws that the authors published.
FOGGY_SHOTS = (
    "darmstadt_000081_000019",
    "dusseldorf_000114_000019",
    "dusseldorf_000184_000019",
    "hanover_000000_045841",
    "jena_000046_000019",
    "tubingen_000031_000019",
    "tubingen_000090_000019",
    "zurich_000072_000019",
)
CAR_SHOTS = (
    "darmstadt_000032_000019",
    "darmstadt_000050_000019",
    "dusseldorf_000194_000019",
    "dusseldorf_000206_000019",
    "hamburg_000000_078579",
    "krefeld_000000_033478",
    "strasbourg_000000_004112",
    "tubingen_000106_000019",
)
_COCO_SHOT_COUNT = 60  # their draw is not published
_COCO_PERSON = 1
_place = partial(downloaded, page="docs/paper-benchmarks.md")


def _labelled(folder: str, classes: Sequence[str], stems: Sequence[str] = ()) -> list[Record]:
    """The boxes of `classes` that are not difficult; with `stems`, in those images alone."""
    dataset = load_dataset(_place(folder))
    indices = find_classes(dataset.classes, classes)
    records = [
        {
            **record,
            "annotations": [
                {**box, "category_id": index}
                for box in record["annotations"]
                if (index := indices[box["category_id"]]) is not None and not box.get("difficult")
            ],
        }
        for record in dataset.records
    ]
    if not stems:
        return records
    by_stem = {Path(r["file_name"]).name.partition("_leftImg8bit")[0]: r for r in records}
    if missing := [stem for stem in stems if stem not in by_stem]:
        raise UserError(f"{dataset.name} lacks the shots {some_of(missing)}. Unpack all of it.")
    return [by_stem[stem] for stem in stems]


def _viped() -> list[Record]:
    """Every tenth frame. A row is a class, then the centre and the size as fractions."""
    records, problems = [], Problems()
    for image in sorted(_place("ViPeD/imgs/train").glob("*_*0.*")):
        record = inspect_image(str(image), PixelRule.from_config(None))
        labels = _place(f"ViPeD/bbs/train/{image.stem}.txt")
        boxes: list[Record] = []
        records.append({**record, "annotations": boxes})
        for line_number, line in read_lines(labels):
            with problems.at(f"{labels}, line {line_number}"):
                _, x, y, width, height = map(number, line.split())
                corners = np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
                boxes.append(annotation(corners * ([record["width"], record["height"]] * 2), 0))
    problems.report()
    return records


def _coco_people(split: str) -> list[Record]:
    labels, images = _place(f"coco/annotations/instances_{split}.json"), _place(f"coco/{split}")
    records = load_coco_json(str(labels), str(images))
    for record in records:
        people = (box for box in record["annotations"] if box["category_id"] == _COCO_PERSON)
        record["annotations"] = [{**box, "category_id": 0} for box in people]
    return records


def _coco_shots() -> list[Record]:
    records = list(filter(objects, _coco_people("train2017")))
    order = np.random.default_rng(0).permutation(len(records))
    return [records[index] for index in order[:_COCO_SHOT_COUNT]]


def _register(name: str, classes: Sequence[str], load: Callable[[], list[Record]]) -> None:
    # The authors drop images without a box, from evaluation too.
    DatasetCatalog.register(name, lambda: list(filter(objects, load())))
    MetadataCatalog.get(name).thing_classes = list(classes)


for _name, _folder, _classes, _stems in (
    ("cityscapes_boxes_train", "cityscapes/leftImg8bit/train", CITYSCAPES_CLASSES, ()),
    ("foggy_shots", "cityscapes/leftImg8bit_foggy/train", CITYSCAPES_CLASSES, FOGGY_SHOTS),
    ("foggy_val", "cityscapes/leftImg8bit_foggy/val", CITYSCAPES_CLASSES, ()),
    ("cityscapes_car_shots", "cityscapes/leftImg8bit/train", ["car"], CAR_SHOTS),
    ("cityscapes_car_val", "cityscapes/leftImg8bit/val", ["car"], ()),
    ("sim10k_car", "sim10k/VOC2012/Annotations", ["car"], ()),
    ("kitti_car", "kitti/training/label_2", ["car"], ()),
):
    _register(_name, _classes, partial(_labelled, _folder, _classes, _stems))
_register("viped_person", ["person"], _viped)
_register("coco_person_shots", ["person"], _coco_shots)
_register("coco_person_val", ["person"], partial(_coco_people, "val2017"))
