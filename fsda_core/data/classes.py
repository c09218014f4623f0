"""
Classes are matched by name, never by position or id. Within one list, `K` and `k` are two classes.
Between lists an exact match comes first, and then one that ignores case.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence


def class_key(name: str) -> str:
    """What makes two names alike: case, letters' width and outer spaces do not count."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def differing_by_case(names: Iterable[str]) -> set[str]:
    """The keys that have several spellings among `names`."""
    return {key for key, count in Counter(map(class_key, set(names))).items() if count > 1}


def merge_classes(*lists: Iterable[str]) -> list[str]:
    """Each class once, in the order and spelling of its first mention."""
    merged: list[str] = []
    for names in lists:
        merged += missing_classes(list(dict.fromkeys(map(_plain, names))), merged)
    return merged


def find_classes(names: Sequence[str], among: Sequence[str]) -> list[int | None]:
    """For each name, its first index in `among`, or None."""
    names = list(map(_plain, names))
    exact = {_plain(name): index for index, name in reversed(list(enumerate(among)))}
    free = exact.keys() - set(names)
    unclear = differing_by_case(free)
    alike = {class_key(name): exact[name] for name in free if class_key(name) not in unclear}
    return [exact.get(name, alike.get(class_key(name))) for name in names]


def missing_classes(names: Sequence[str], among: Sequence[str]) -> list[str]:
    indices = find_classes(names, among)
    return [name for name, index in zip(names, indices, strict=True) if index is None]


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()
