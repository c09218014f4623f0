"""The sets that a plan makes from a pair's own: halves of its test set, and more or fewer shots."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from ..data import Dataset, Role, load_dataset
from ..data.classes import merge_classes
from ..data.commands import write_coco
from ..engine import Predictor
from ..errors import UserError, some_of
from ..suggestion import choose_images


def halves(test: str, folder: Path, kind: str, groups: str | None = None) -> tuple[Path, Path]:
    """
    A half to score on, and the other. The same set always divides alike.

    Args:
        kind: "half" for a random one, or "alternate" to score every second image or group.
        groups: a regular expression. Images in whose names it finds the same stay together.
    """
    dataset = load_dataset(test, Role.TEST)
    count = len(dataset.records)
    if kind == "half":
        is_scored = np.random.default_rng(0).permutation(count).argsort() < count / 2
    else:
        is_scored = np.array(_group_numbers(dataset, groups) if groups else range(count)) % 2 == 1
    if is_scored.all() or not is_scored.any():
        raise UserError(f"{test} has one image or group, so no halves. Remove 'test: {kind}'.")
    scored, other = (
        replace(dataset, records=list(compress(dataset.records, half)))
        for half in (is_scored, ~is_scored)
    )
    return _saved(scored, folder / "scored-half.json"), _saved(other, folder / "other-half.json")


def _group_numbers(dataset: Dataset, pattern: str) -> list[int]:
    numbers: dict[str, int] = {}
    result = []
    for name in (Path(record["file_name"]).name for record in dataset.records):
        try:
            found = re.search(pattern, name)
        except re.error as error:
            raise UserError(f"'groups: {pattern}' is no regular expression: {error}.") from error
        if not found:
            raise UserError(f"'groups: {pattern}' finds nothing in {name}, of {dataset.name}.")
        result.append(numbers.setdefault(found[0], len(numbers)))
    return result


def first_shots(sets: Sequence[str], count: int, path: Path) -> Path:
    """The first `count` images of the sets, taken one set after another."""
    datasets = [load_dataset(data, Role.SHOTS) for data in sets]
    classes = merge_classes(*(dataset.classes for dataset in datasets))
    records = [record for dataset in datasets for record in dataset.records_for(classes)]
    if count > len(records):
        raise UserError(f"{some_of(sets)} have {len(records)} images, too few for {count} shots.")
    return _saved(Dataset(path.stem, records[:count], classes, []), path)


def chosen_shots(half: Path, count: int, path: Path, choice: int | Predictor) -> Path:
    """Some images with their labels, chosen without them: by a seed, or as `fsda suggest` does."""
    dataset = load_dataset(half, Role.SHOTS)
    if count > len(records := dataset.records):
        raise UserError(f"{half} has {len(records)} images, too few for {count} shots.")
    if isinstance(choice, Predictor):
        chosen = choose_images(choice, dataset, count)
    else:
        chosen = [records[i] for i in np.random.default_rng(choice).permutation(len(records))]
    return _saved(replace(dataset, records=chosen[:count]), path)


def _saved(dataset: Dataset, path: Path) -> Path:
    write_coco(dataset, path)
    return path
