"""Classes are matched by name, never by position or id."""

import unicodedata
from collections.abc import Iterable, Sequence


def class_key(name: str) -> str:
    """What makes two names the same class: case and outer spaces do not count."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def merge_classes(*lists: Iterable[str]) -> list[str]:
    """Each class once, in the order and spelling of its first mention."""
    merged: dict[str, str] = {}
    for names in lists:
        for name in names:
            merged.setdefault(class_key(name), name.strip())
    return list(merged.values())


def find_classes(names: Sequence[str], among: Sequence[str]) -> list[int | None]:
    """For each name, its first index in `among`, or None."""
    indices = {class_key(name): index for index, name in reversed(list(enumerate(among)))}
    return [indices.get(class_key(name)) for name in names]


def missing_classes(names: Sequence[str], among: Sequence[str]) -> list[str]:
    indices = find_classes(names, among)
    return [name for name, index in zip(names, indices, strict=True) if index is None]
