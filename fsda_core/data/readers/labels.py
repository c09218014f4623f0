"""What every reader returns: the labels as their files state them, before any image is opened."""

import math
import os
import reprlib
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ...parsing import is_blank
from ..finder import image_folders_of
from ..request import Request


class Box(NamedTuple):
    name: str
    corners: Sequence[float]  # x0, y0, x1, y1, in either order
    crowd: bool = False
    difficult: bool = False


@dataclass(slots=True)
class Entry:
    """One image."""

    name: str = ""  # as the labels give it; a path, with or without the suffix
    boxes: list[Box] = field(default_factory=list)
    size: tuple[float, float] = (0, 0)  # width and height, if stated
    image_id: int | str | None = None
    label_file: str = ""  # if it has one of its own. An image of that name comes before `name`


@dataclass
class Labels:
    format: str
    entries: list[Entry]
    folders: Sequence[Path]  # where the images may be, the likeliest first
    classes: dict[str, int | str | None] = field(default_factory=dict)  # declared, with their ids
    fractional: bool = False  # boxes are in fractions of the image
    whole_folders: bool = False  # any other image beside these lacks its label file


def read_each(
    request: Request, format: str, files: Iterable[Path], root: Path, read: Callable[[Path], Entry]
) -> Labels:
    """For the formats with a file for each image, under `root`. An empty one means no objects."""
    entries = []
    for file in files:
        with request.problems.at(file):
            entries.append(entry := Entry() if is_blank(file) else read(file))
            entry.label_file = str(file)
            entry.name = entry.name or os.path.splitext(file)[0].removeprefix(f"{root}{os.sep}")
    folders = [
        *map(Path, image_folders_of(str(root))),
        *usual_folders(root),
        root.parent.parent / "images",
    ]
    return Labels(format, entries, folders, whole_folders=request.path.is_dir())


def usual_folders(here: Path, split: str = "") -> list[Path]:
    """The customary places for the images of labels in `here`. The most specific come first."""

    def around(folder: Path) -> list[Path]:
        return [folder / split, folder / "images" / split] if split else []

    near = [here, here / "images", here / "data", here / "JPEGImages"]
    return [*around(here), *near, *around(here.parent), here.parent / "images", here.parent]


def number(value: Any) -> float:
    """Some tools write the decimal comma of their locale."""
    if isinstance(value, int | float | str):
        try:
            if math.isfinite(
                result := float(value.replace(",", ".") if isinstance(value, str) else value)
            ):
                return result
        except ValueError:
            pass
    raise ValueError(f"{reprlib.repr(value)} is not a finite number")


def flag(value: Any) -> bool:
    if isinstance(value, str) and value.strip().lower() in ("true", "false", "", "unspecified"):
        return value.strip().lower() == "true"
    return bool(number(value or 0))


def class_name(value: Any) -> str:
    if not isinstance(value, str | int) or not (name := str(value).strip()) or "\0" in name:
        raise ValueError(f"a class name must be text, not {reprlib.repr(value)}")
    return unicodedata.normalize("NFC", name)


def bounds(coordinates: Sequence[float]) -> list[float]:
    """x, y, x, y and so on -> the corners around them."""
    if len(coordinates) < 4 or len(coordinates) % 2:
        raise ValueError("a shape needs at least two points, each with x and y")
    xs, ys = coordinates[0::2], coordinates[1::2]
    return [min(xs), min(ys), max(xs), max(ys)]


def point_bounds(points: Iterable[Sequence[Any]]) -> list[float]:
    return bounds([number(value) for x, y in points for value in (x, y)])
