"""Whether two sets share images, under any name."""

import hashlib
import os
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from pathlib import Path

from ..errors import UserError, some_of
from .dataset import Dataset


def require_disjoint(dataset: Dataset, other: Dataset) -> None:
    files, others = _shared_files(dataset, other)
    if files:
        raise UserError(
            f"{dataset.name} shares {len(files)} images with {other.name} "
            f"({some_of(sorted(files), 2)}; there, {some_of(sorted(others), 2)}). The source, the "
            "shots and the test set must be separate. Remove them from one or, if other images of "
            "the same names were meant, name their folder with ::images=DIR."
        )


def without_images_of(dataset: Dataset, others: Iterable[Dataset]) -> Dataset:
    shared = {file for other in others for file in _shared_files(dataset, other)[0]}
    return replace(dataset, records=[r for r in dataset.records if r["file_name"] not in shared])


def _shared_files(dataset: Dataset, other: Dataset) -> tuple[set[str], set[str]]:
    """As each of the two names them."""
    files, others = ({record["file_name"] for record in data.records} for data in (dataset, other))
    # Each test is dearer than the last, and sees only the files that passed those before.
    tests: list[Callable[[str], Hashable]] = [os.path.getsize, _middle, _digest]
    for test in tests:
        keys = {file: test(file) for file in (files | others if files and others else ())}
        common = {keys[f] for f in files} & {keys[f] for f in others} if keys else set()
        files, others = ({f for f in side if keys.get(f) in common} for side in (files, others))
    return files, others


def _middle(path: str) -> Hashable:
    with open(path, "rb") as file:
        file.seek(size := os.path.getsize(path) // 2)
        return size, hash(file.read(4096))


def _digest(path: str) -> Hashable:
    return hashlib.sha256(Path(path).read_bytes()).digest()
