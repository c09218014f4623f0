from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor

from fsda_core.data import Dataset, Role, load_dataset
from fsda_core.data.class_map import ClassMap
from fsda_core.data.classes import find_classes, merge_classes
from fsda_core.data.dataset import Record, to_coco
from fsda_core.files import atomic_write, write_json

from .stylegan2 import Gan

IMAGES, TWINS = "images", "twins"


class GeneratedSet:
    """
    Writes an ordinary COCO data set, `images.json` and `images/`. A restyled generator also leaves
    `twins.json` and `twins/`: the same names and boxes, in the look before restyling.
    """

    OUTPUTS = (IMAGES, TWINS, f"{IMAGES}.json", f"{TWINS}.json")

    def __init__(self, folder: Path, classes: Sequence[str], gan: Gan, truncation: float) -> None:
        self.folder, self.classes = folder, list(classes)
        self.gan, self.truncation = gan, truncation
        self.boxes: dict[str, list[Record]] = {}
        self._latents: dict[str, Tensor] = {}

    def add(
        self, name: str, z: Tensor, boxes: list[Record], image: np.ndarray | None = None
    ) -> None:
        """`image` saves drawing `z` again."""
        if image is None:
            (image,) = self.gan.render(z[None], self.truncation)
        save_png(image, self.folder / IMAGES / f"{name}.png")
        self.boxes[name], self._latents[name] = boxes, z

    def finish(self) -> Path:
        """Write the twins and the labels, and return the COCO file of the images."""
        if self.gan.original and self._latents:
            twins = self.gan.twin.render(torch.stack([*self._latents.values()]), self.truncation)
            for name, twin in zip(self._latents, twins, strict=True):
                save_png(twin, self.folder / TWINS / f"{name}.png")
        size = dict(zip(("width", "height"), self.gan.size, strict=True))
        for kind in (TWINS, IMAGES) if self.gan.original else (IMAGES,):
            records = [
                {"file_name": f"{kind}/{name}.png", **size, "annotations": boxes}
                for name, boxes in self.boxes.items()
            ]
            dataset = Dataset(kind, records, self.classes, list(range(len(self.classes))))
            write_json(self.folder / f"{kind}.json", to_coco(dataset))
        return self.folder / f"{IMAGES}.json"


def twins_of(data: str | Path) -> list[Path]:
    """The COCO file of a generated set's twins, if it has one."""
    twins = Path(data).expanduser().with_name(f"{TWINS}.json")
    return [twins] if Path(data).name == f"{IMAGES}.json" and twins.is_file() else []


def load_generated(data: str | Path, cfg: CfgNode, role: Role = Role.ANY) -> Dataset:
    """A set that a stage wrote. Its classes are the detector's, and are renamed as those are."""
    dataset = load_dataset(data, role)
    names = ClassMap.read(cfg.DATASETS.CLASS_MAP).of_outputs(dataset.classes)
    places = find_classes(names, classes := merge_classes(names))
    for box in (box for record in dataset.records for box in record["annotations"]):
        box["category_id"] = places[box["category_id"]]
    return replace(dataset, classes=classes, category_ids=list(range(1, len(classes) + 1)))


def save_png(image: np.ndarray, path: Path) -> None:
    with atomic_write(path) as file:
        Image.fromarray(image).save(file, "PNG")
