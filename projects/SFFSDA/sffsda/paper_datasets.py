"""
Pascal VOC and the three sets of Inoue et al. (2018), registered under $DETECTRON2_DATASETS in the
layouts that they are downloaded in. docs/sffsda-benchmarks.md shows those.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets.pascal_voc import CLASS_NAMES

from fsda_core.data import load_dataset
from fsda_core.data.builtin import downloaded
from fsda_core.data.classes import missing_classes
from fsda_core.data.dataset import Record
from fsda_core.errors import UserError, some_of

# The paper publishes neither its images nor Watercolor's count.
SHOT_COUNTS = {"clipart": 12, "comic": 5, "watercolor": 5}


def _split(folder: str, split: str) -> list[Record]:
    """Detectron2's own `voc_2007_test` would lose which objects are difficult."""
    root = downloaded(folder, "docs/sffsda-benchmarks.md")
    dataset = load_dataset(f"{root}::split={split}")
    if foreign := missing_classes(dataset.classes, CLASS_NAMES):
        raise UserError(f"{root} has {some_of(foreign)}, which Pascal VOC lacks. Unpack it anew.")
    records = dataset.records_for(CLASS_NAMES)
    for record in records:
        for box in record["annotations"]:
            x0, y0, x1, y1 = box["bbox"]  # the first and last pixels, counted from 1
            box["bbox"] = [max(x0 - 1, 0), max(y0 - 1, 0), x1, y1]
    return records


def _showing(name: str, folder: str) -> list[Record]:
    category = CLASS_NAMES.index(name)
    return [
        record
        for record in _split(folder, "test")
        if any(box["category_id"] == category for box in record["annotations"])
    ]


def _shots(folder: str) -> list[Record]:
    records = _split(folder, "train")
    order = np.random.default_rng(0).permutation(len(records))
    return [{**records[index], "annotations": []} for index in order[: SHOT_COUNTS[folder]]]


def _register(name: str, load: Callable[[], list[Record]]) -> None:
    DatasetCatalog.register(name, load)
    MetadataCatalog.get(name).thing_classes = list(CLASS_NAMES)


_register("voc07_trainval", partial(_split, "VOC2007", "trainval"))
_register("voc12_trainval", partial(_split, "VOC2012", "trainval"))
for _folder in SHOT_COUNTS:
    _register(f"{_folder}_shots", partial(_shots, _folder))
for _name, _folder in {"voc07": "VOC2007", **{name: name for name in SHOT_COUNTS}}.items():
    _register(f"{_name}_test", partial(_split, _folder, "test"))
    for _class in ("cat", "car"):
        _register(f"{_name}_test_with_{_class}", partial(_showing, _class, _folder))
