"""YOLO's text files: a folder, or those of a `data.yaml`, a Darknet `.data` or an image list."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...parsing import read_lines, read_yaml
from ..finder import Finder, children, label_folder_of, list_files
from ..images import is_image
from ..request import Request, Role
from .labels import Box, Entry, Labels, bounds, class_name, number, read_each, usual_folders

NAME_FILES = r"classes\.txt|_darknet\.labels|.*\.names"
YAML_FILES = r".*\.ya?ml"
_FORMAT = "YOLO"
_SPLITS = ("train", "val", "valid", "test")

Names = dict[int, str]


def read_yolo_folder(request: Request, files: Iterable[Path], root: Path) -> Labels:
    names, settings = _find_names(root)
    labels = read_each(
        request, _FORMAT, files, root, lambda f: _read_rows(request, f, names, settings)
    )
    return replace(labels, classes=dict.fromkeys(names.values()), fractional=True)


def read_yolo_list(request: Request, path: Path) -> Labels:
    return _read_listed(request, [path], path.parent, *_find_names(path.parent))


def read_data_yaml(request: Request, path: Path) -> Labels:
    settings = read_yaml(path)
    if not (isinstance(settings, dict) and "names" in settings):
        raise UserError(f"{path} is not a YOLO data.yaml: it has no 'names'.")
    return _read_splits(request, path, _names_in(settings, path), settings)


def read_darknet(request: Request, path: Path) -> Labels:
    pairs = (line.partition("=") for _, line in read_lines(path))
    settings = {key.strip(): value.strip() for key, _, value in pairs}
    if "names" not in settings:
        raise UserError(f"{path} is not a Darknet .data file: it has no 'names = FILE'.")
    # By its bare name, so that the file cannot have any other on this machine read as class names.
    names = path.with_name(settings["names"].replace("\\", "/").rpartition("/")[2] or path.name)
    return _read_splits(request, path, _read_names(names), settings)


def _read_splits(request: Request, path: Path, names: Names, settings: dict[str, Any]) -> Labels:
    places = []
    for split in request.choose_splits([name for name in _SPLITS if settings.get(name)]):
        for name in settings[split] if isinstance(settings[split], list) else [settings[split]]:
            try:
                places.append(_locate(path, str(name), str(settings.get("path", ""))))
            except UserError as error:
                if request.split or request.role not in (Role.ANY, Role.IMAGES):
                    raise
                request.problems.warnings.append(str(error))  # exports name splits that they lack
    return _read_listed(request, places, path.parent, names, settings)


def _locate(origin: Path, name: str, base: str = "") -> Path:
    """A path that `origin` gives, perhaps as it was on another computer."""
    here, given = origin.parent, Path(base.replace("\\", "/"), name.replace("\\", "/"))
    tails = [Path(*given.parts[start:]) for start in range(1, len(given.parts))]
    # The path may begin with this folder's own name.
    for candidate in (here / given, *(here / tail for tail in tails), here.parent / given):
        if os.path.exists(candidate):
            return Path(os.path.normpath(candidate))
    raise UserError(f"{origin} names {given}, which is not there. Correct that path.")


def _read_listed(
    request: Request, places: Sequence[Path], root: Path, names: Names, settings: dict[str, Any]
) -> Labels:
    """`places` are folders of images and lists of images."""
    listed: dict[str, Path] = {}
    for place in dict.fromkeys(places):
        if place.is_dir():
            listed |= {str(file): place for file in list_files(place) if is_image(file)}
        else:
            listed |= {line.replace("\\", "/"): place.parent for _, line in read_lines(place)}
    finder, entries, without = Finder([".txt"]), [], 0
    for name, folder in listed.items():
        with request.problems.at(name):
            if file := _label_file(finder, name, folder):
                entries.append(replace(_read_rows(request, Path(file), names, settings), name=name))
            elif (without := without + 1) and request.role is not Role.SHOTS:
                entries.append(Entry(name))
    if listed and without == len(listed):
        raise UserError(f"{request.path}: no image has a label file, beside it or in labels/.")
    if without:
        meaning = "left out" if request.role is Role.SHOTS else "took for background, as YOLO does,"
        request.problems.warnings.append(
            f"{request.path}: {meaning} {without} images with no label file."
        )
    folders = [*dict.fromkeys(listed.values()), *usual_folders(root)]
    return Labels(_FORMAT, entries, folders, dict.fromkeys(names.values()), fractional=True)


def _label_file(finder: Finder, image: str, folder: Path) -> str | None:
    parent, name = os.path.split(image)
    if os.path.isfile(os.path.join(folder, image)):
        parent = os.path.normpath(os.path.join(folder, parent))
        return finder.in_folders([label_folder_of(parent), parent], name)
    return finder.under(str(folder), os.path.join(label_folder_of(parent), name)) or finder.under(
        str(folder), image
    )


def _read_rows(request: Request, file: Path, names: Names, settings: dict[str, Any]) -> Entry:
    entry = Entry()
    for line_number, line in read_lines(file):
        if line.startswith("#"):
            continue
        with request.problems.at(f"{file}, line {line_number}"):
            cells = re.split(r"[,;]?\s+" if len(line.split()) > 1 else "[,;]", line)
            index, *values = map(number, cells[:5] if "kpt_shape" in settings else cells)
            if index not in names:
                raise ValueError(f"there is no class {index:g} among the {len(names)} names")
            if len(values) != 4 and (len(values) < 6 or len(values) % 2):
                raise ValueError(
                    "a row is a class and x, y, width, height, or a class and a polygon"
                )
            if max(map(abs, values)) > 2:
                raise ValueError("coordinates must be fractions of the image, not pixels")
            if len(values) == 4:
                x, y, width, height = values
                values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
            entry.boxes.append(Box(names[int(index)], bounds(values)))
    return entry


def _find_names(root: Path) -> tuple[Names, dict[str, Any]]:
    """From the nearest file that has them."""
    for folder in (root, root / "labels", *root.parents[:2]):
        found = {
            file: (_read_names(file), dict[str, Any]()) for file in children(folder, NAME_FILES)
        }
        found |= {file: (_names_in(data, file), data) for file, data in data_yamls(folder).items()}
        if len({tuple(names.items()) for names, _ in found.values()}) > 1:
            files = " and ".join(file.name for file in found)
            raise UserError(f"In {folder}, {files} name different classes. Remove the wrong one.")
        if found:
            return list(found.values())[-1]
    raise UserError(
        f"{root} holds YOLO labels, but nothing names their classes. Put a classes.txt there, with "
        "one name a line, starting with that of class 0."
    )


def data_yamls(folder: Path) -> dict[Path, dict[str, Any]]:
    found = {}
    for file in children(folder, YAML_FILES):
        with nullcontext() if file.stem.lower() == "data" else suppress(UserError):  # not YOLO's
            if isinstance(settings := read_yaml(file), dict) and "names" in settings:
                found[file] = settings
    return found


def _read_names(file: Path) -> Names:
    return dict(enumerate(line for _, line in read_lines(file)))


def _names_in(settings: dict[str, Any], path: Path) -> Names:
    names = settings["names"]
    try:
        if isinstance(names, str):
            raise ValueError(names)
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(index): class_name(name) for index, name in pairs}
    except ValueError as error:
        raise UserError(f"{path}: 'names' must be a list, or map numbers to names.") from error
