"""The demos' data sets. Each is also registered as `demo_<name>`, and drawn when first used."""

import os
from functools import partial
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog

from ..errors import UserError
from .catalog import load_dataset
from .dataset import Record
from .streets import CLASSES, write_close_ups, write_streets

# Number of images, whether they are foggy, and the seed. Only the two test sets share streets.
_SETS = {
    "source": (400, False, 0),
    "shots": (8, True, 1),
    "test": (100, True, 2),
    "clear_test": (100, False, 2),
}


def write_demo_set(folder: Path, name: str) -> Path:
    """Draw a set into `folder`, and return its COCO file."""
    return write_streets(folder, name, *_SETS[name])


def datasets_folder() -> Path:
    return Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()


def downloaded(relative: str, page: str) -> Path:
    """A part of a public data set, whose layout `page` shows."""
    if not (path := datasets_folder() / relative).exists():
        raise UserError(
            f"{path} is missing. Unpack the data set there, or set DETECTRON2_DATASETS: "
            f"{page} has the layouts."
        )
    return path


def _load(name: str) -> list[Record]:
    folder = datasets_folder() / "fsda_demo"
    if name == "close_ups":  # unlabelled, for the demo's generator
        return [{"file_name": str(path)} for path in write_close_ups(folder / name, 4000, 64, 3)]
    labels = folder / f"{name}.json"
    return load_dataset(labels if labels.exists() else write_demo_set(folder, name)).records


for _name in (*_SETS, "close_ups"):
    DatasetCatalog.register(f"demo_{_name}", partial(_load, _name))
    MetadataCatalog.get(f"demo_{_name}").thing_classes = CLASSES
