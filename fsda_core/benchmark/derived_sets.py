"""The sets that a plan makes from a pair's own: halves of its test set, and more or fewer shots."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data import Dataset, Role, load_dataset
from ..data.classes import merge_classes
from ..data.commands import write_coco
from ..engine import Predictor
from ..errors import UserError, some_of
from ..suggestion import choose_images


def halves(test: str, folder: Path) -> tuple[Path, Path]:
    """A random half to score on, and the other. The same set always divides alike."""
    dataset = load_dataset(test, Role.TEST)
    if len(dataset.records) < 2:
        raise UserError(f"{test} has one image, so it has no halves. Remove 'test: half'.")
    order = np.random.default_rng(0).permutation(len(dataset.records))
    scored, other = (
        replace(dataset, records=[dataset.records[index] for index in sorted(half)])
        for half in np.array_split(order, 2)
    )
    return _saved(scored, folder / "scored-half.json"), _saved(other, folder / "other-half.json")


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
