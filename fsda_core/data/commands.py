"""`fsda data check`, `convert` and `shots`."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from tabulate import tabulate

from ..errors import UserError, some_of
from ..files import require_new, write_json
from ..log import logger
from .catalog import load_dataset, read_dataset
from .class_map import ClassMap
from .dataset import Dataset, Record, objects, to_coco
from .images import readable
from .problems import Problems
from .request import Role


@dataclass(frozen=True)
class Findings:
    dataset: Dataset  # as far as it is sound
    problems: Problems

    def summary(self) -> dict[str, Any]:
        """`boxes` counts all that are usable, difficult and crowd included."""
        counts, problems = self.dataset.count(), self.problems
        return {
            "images": len(self.dataset.records),
            "boxes": sum(counts.values()),
            "classes": counts,
            "problems": [
                *(f"error: {e}" for e in problems.errors),
                *(f"warning: {w}" for w in problems.warnings),
            ],
        }

    def __str__(self) -> str:
        dataset, summary = self.dataset, self.summary()
        lines = []
        if dataset.records:
            empty = sum(not record["annotations"] for record in dataset.records)
            boxes = (
                f"{summary['boxes']} boxes; {empty} images have none"
                if dataset.labelled
                else "no labels"
            )
            lines = [f"{dataset.heading()}, {boxes}."]
        if counts := summary["classes"]:
            scored = dataset.scored_counts()
            rows = [[name, count, count - scored.get(name, 0)] for name, count in counts.items()]
            headers = ["class", "boxes", "difficult or crowd"]
            lines += ["", tabulate(rows, headers, disable_numparse=[0]), ""]
        return "\n".join([*lines, *(summary["problems"] or ["No problems."])])


def check_data(data: str | Path, cfg: CfgNode | None = None, role: Role = Role.ANY) -> Findings:
    """Read the labels and decode every image, and return all that is wrong."""
    problems, dataset = Problems(), Dataset(str(data), [], [], [])
    with problems.at(data):
        dataset = read_dataset(data, role, cfg, problems)
        problems.warnings += unused_mappings(cfg, [dataset])
    problems.sum_up(data)
    return Findings(replace(dataset, records=readable(dataset.records, problems)), problems)


def unused_mappings(
    cfg: CfgNode | None, datasets: list[Dataset], outputs: Sequence[str] = ()
) -> list[str]:
    """A warning, if the class map has names that neither the sets nor a model's `outputs` have."""
    file = cfg.DATASETS.CLASS_MAP if cfg else ""
    names = [name for data in datasets for name in data.own_classes]
    unused = ClassMap.read(file).unused([*names, *outputs])
    return [f"{file} maps {some_of(unused)}, which no labels here name."] if unused else []


def convert(data: str | Path, out: str | Path, cfg: CfgNode | None = None) -> Dataset:
    """Write a set as COCO JSON that points at the images where they are."""
    require_new(out := Path(out).expanduser())
    dataset = _load(data, Role.SOURCE, cfg)
    write_coco(dataset, out)
    return dataset


def draw_shots(
    data: str | Path, out: str | Path, count: int = 8, seed: int = 0, cfg: CfgNode | None = None
) -> Dataset:
    """
    Write `count` random images that show as many classes as they can to `out`, and the others to
    `<out>.rest.json`, which can be their test set.
    """
    rest = (out := Path(out).expanduser()).with_suffix(".rest.json")
    require_new(out, rest)
    dataset = _load(data, Role.SHOTS, cfg)
    dataset.require_boxes()
    usable = [record for record in dataset.records if objects(record)]
    if not 1 <= count <= len(usable) or seed < 0:
        raise UserError(
            f"-n must be from 1 to {len(usable)}, the images with boxes, and --seed at least 0."
        )
    order = [usable[index] for index in np.random.default_rng(seed).permutation(len(usable))]
    chosen = {id(record) for record in _covering(order, count)}
    shots = replace(dataset, records=[record for record in dataset.records if id(record) in chosen])
    if missing := [name for name in dataset.box_counts() if name not in shots.box_counts()]:
        logger.warning(f"{count} images do not cover {some_of(missing)}. Ask for more with -n.")
    write_coco(shots, out)
    if others := [record for record in dataset.records if id(record) not in chosen]:
        write_coco(replace(dataset, records=others), rest)
    return shots


def _load(data: str | Path, role: Role, cfg: CfgNode | None) -> Dataset:
    dataset = load_dataset(data, role, cfg)
    if dataset.other_splits:
        others = some_of(dataset.other_splits)
        logger.warning(f"{data}: left out the splits {others}. ::split=NAME chooses another.")
    return dataset


def _covering(records: list[Record], count: int) -> list[Record]:
    """The first images that show the rarest classes or, if that misses some, that show most."""
    shown = [{box["category_id"] for box in objects(record)} for record in records]
    frequency = Counter(index for classes in shown for index in classes)

    def cover(greedy: bool) -> tuple[int, list[int]]:
        chosen, missing = list[int](), set(frequency)
        while missing and len(chosen) < count:
            rarest = min(missing, key=lambda index: (frequency[index], index))
            gains = [len(classes & missing) if greedy else rarest in classes for classes in shown]
            chosen.append(int(np.argmax(gains)))
            missing -= shown[chosen[-1]]
        return len(missing), chosen

    _, chosen = min(cover(greedy=False), cover(greedy=True), key=lambda result: result[0])
    return [records[index] for index in list(dict.fromkeys([*chosen, *range(count)]))[:count]]


def write_coco(dataset: Dataset, out: Path) -> None:
    write_json(out, content := coco_at(dataset, out))
    logger.info(f"{out}: {len(content['images'])} images, {len(content['annotations'])} boxes.")


def coco_at(dataset: Dataset, file: Path) -> dict[str, Any]:
    """With paths from `file` to the images, where they are."""
    content, folder = to_coco(dataset), file.absolute().parent.resolve()
    for image in content["images"]:
        parent, name = os.path.split(image["file_name"])
        image["file_name"] = Path(
            os.path.relpath(os.path.realpath(parent), folder), name
        ).as_posix()
    return content
