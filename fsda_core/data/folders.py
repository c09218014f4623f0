"""What a folder holds, and the customary names of the folders of labels and of images."""

import glob
import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from ..errors import UserError
from .image_formats import IMAGE_SUFFIXES, is_image

# Folders of label files, and those beside them that hold the images.
_IMAGE_FOLDERS = {
    "labels": ("images", "JPEGImages", "Images"),
    "annotations": ("JPEGImages", "images", "Images"),
    "label_2": ("image_2",),
}
_LABEL_FOLDERS = {"images": "labels", "jpegimages": "labels", "image_2": "label_2"}
_CUSTOMARY = re.compile(
    "|".join([*_IMAGE_FOLDERS, *_LABEL_FOLDERS, r"obj_\w+_data"]), re.IGNORECASE
)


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
    files.sort(key=lambda file: file.split(os.sep))
    return [Path(file) for file in files if os.path.isfile(file)]


def children(folder: Path, pattern: str) -> list[Path]:
    """The visible entries that match a regular expression, whatever their case."""
    names, matches = glob.glob("*", root_dir=folder), re.compile(pattern, re.IGNORECASE).fullmatch
    return [folder / name for name in sorted(filter(matches, names))]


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
        if name := _LABEL_FOLDERS.get(parts[index].lower()):
            capital = parts[index].istitle() and Path(os.sep.join(parts[:index]), name.title())
            parts[index] = capital.name if capital and capital.is_dir() else name
            break
    return os.sep.join(parts)


def usual_folders(here: Path, split: str = "") -> list[Path]:
    """The customary places for the images of labels in `here`. The most specific come first."""

    def around(folder: Path) -> list[Path]:
        return [folder / split, folder / "images" / split] if split else []

    near = [here, here / "images", here / "data", here / "JPEGImages"]
    return [*around(here), *near, *around(here.parent), here.parent / "images", here.parent]


def name_within(root: Path, file: str) -> str:
    """What tells a file from the others under `root`: its path without `labels/` and the like."""
    *parents, name = file.removeprefix(os.path.join(root, "")).split(os.sep)
    return "/".join([*(part for part in parents if not _CUSTOMARY.fullmatch(part)), name])


def image_stem(name: str) -> str:
    """`frame.001` is a stem already."""
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in IMAGE_SUFFIXES else name


def name_key(name: str) -> str:
    """Some file systems ignore case, and store accents in their own way."""
    return unicodedata.normalize("NFC", name).casefold()


class Listings:
    """Looks files up by name, and lists each folder once."""

    def __init__(self) -> None:
        self._folders: dict[str, tuple[str, dict[str, list[str]]]] = {}

    def file(self, folder: str, name: str) -> str | None:
        folder, stems = self._list(folder)
        names = stems.get(name_key(os.path.splitext(name)[0]), ())
        return _only(folder, name, [other for other in names if name_key(other) == name_key(name)])

    def image(self, folder: str, name: str) -> str | None:
        """`name` may lack its suffix, or have that of another format."""
        if file := self.file(folder, name):
            return file
        folder, stems = self._list(folder)
        names = stems.get(name_key(name)) or stems.get(name_key(image_stem(name)), [])
        return _only(folder, name, [n for n in names if is_image(os.path.join(folder, n))])

    def images(self, folder: str) -> list[str]:
        folder, stems = self._list(folder)
        files = (os.path.join(folder, name) for names in stems.values() for name in names)
        return sorted(filter(is_image, files))

    def _list(self, folder: str) -> tuple[str, dict[str, list[str]]]:
        """Its plain path, and its files by their stems."""
        if folder not in self._folders:
            plain, stems = os.path.normpath(folder), defaultdict(list)
            if os.path.isdir(folder):
                if os.path.realpath(plain) != os.path.realpath(folder):  # `..` after a link
                    plain = os.path.realpath(folder)
                for entry in os.scandir(folder):
                    if entry.name[0] != "." and entry.is_file():
                        stems[name_key(os.path.splitext(entry.name)[0])].append(entry.name)
            self._folders[folder] = plain, stems
        return self._folders[folder]


def _only(folder: str, wanted: str, names: list[str]) -> str | None:
    if len(names) > 1:
        exact = [name for name in names if wanted in (name, os.path.splitext(name)[0])]
        if len(exact) != 1:
            raise UserError(
                f"In {folder}, {wanted} could be {' or '.join(sorted(names))}. Remove all but one."
            )
        names = exact
    return os.path.join(folder, names[0]) if names else None
