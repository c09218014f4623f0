"""Finding the files that labels name, as they were named on another computer."""

import glob
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from ..errors import UserError
from .images import IMAGE_SUFFIXES

# Folders of label files, and those beside them that hold the images.
_IMAGE_FOLDERS = {
    "labels": ("images", "JPEGImages"),
    "annotations": ("JPEGImages", "images"),
    "label_2": ("image_2",),
}


def list_files(folder: Path) -> list[Path]:
    """The files in a folder and its subfolders, linked ones too, sorted and without hidden ones."""
    files, seen = [], set()
    for parent, children, names in os.walk(folder, followlinks=True):
        children[:] = sorted(name for name in children if name[0] != "." and name != "__MACOSX")
        if (real := os.path.realpath(parent)) in seen:  # once, however many links lead to it
            children.clear()
            continue
        seen.add(real)
        files += [os.path.join(parent, name) for name in names if name[0] != "."]
    paths = map(Path, sorted(filter(os.path.isfile, files), key=lambda file: file.split(os.sep)))
    return list(paths)


def children(folder: Path, pattern: str) -> list[Path]:
    """The visible entries that match a regular expression, whatever their case."""
    names = glob.glob("*", root_dir=folder)
    return [folder / name for name in sorted(names) if re.fullmatch(pattern, name, re.IGNORECASE)]


def image_folders_of(label_folder: str) -> list[str]:
    parts = label_folder.split(os.sep)
    return [
        os.sep.join([*parts[:index], name, *parts[index + 1 :]])
        for index in reversed(range(len(parts)))
        for name in _IMAGE_FOLDERS.get(parts[index].lower(), ())
    ]


def label_folder_of(image_folder: str) -> str:
    """By YOLO's and KITTI's conventions. Without those, the same folder."""
    parts = image_folder.split(os.sep)
    for index in reversed(range(len(parts))):
        if name := {"images": "labels", "jpegimages": "labels", "image_2": "label_2"}.get(
            parts[index].lower()
        ):
            return os.sep.join([*parts[:index], name, *parts[index + 1 :]])
    return image_folder


class Finder:
    """Finds files with one of `suffixes`. It lists each folder once."""

    def __init__(self, suffixes: Collection[str] = IMAGE_SUFFIXES) -> None:
        self.suffixes = suffixes
        self._listings: dict[str, dict[str, list[str]]] = {}

    def in_folders(self, folders: Iterable[str], name: str) -> str | None:
        """`name` may lack its suffix, or differ in that, in case, or in how accents are stored."""
        stem, suffix = os.path.splitext(name)
        stems = [name, stem] if suffix.lower() in IMAGE_SUFFIXES else [name]
        for folder in folders:
            if names := next(
                filter(None, (self.listing(folder).get(_key(s)) for s in stems)), None
            ):
                return os.path.join(folder, _only(folder, name, names))
        return None

    def under(self, folder: str, name: str) -> str | None:
        """Also with ever fewer of the leading folders in `name`."""
        *parents, last = name.lstrip("/").split("/")
        return self.in_folders(
            (os.path.join(folder, *parents[i:]) for i in range(len(parents) + 1)), last
        )

    def listing(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            for entry in os.scandir(folder) if os.path.isdir(folder) else ():
                stem, suffix = os.path.splitext(entry.name)
                if suffix.lower() in self.suffixes and stem[0] != "." and entry.is_file():
                    listing[_key(stem)].append(entry.name)
        return self._listings[folder]


def _only(folder: str, wanted: str, names: list[str]) -> str:
    if len(names) == 1:
        return names[0]
    for matches in (
        [name for name in names if wanted in (name, os.path.splitext(name)[0])],
        [name for name in names if _key(name) == _key(wanted)],
    ):
        if len(matches) == 1:
            return matches[0]
    raise UserError(
        f"In {folder}, {wanted} could be {' or '.join(sorted(names))}. Remove all but one."
    )


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
