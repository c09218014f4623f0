"""What every reader returns: the labels as their files state them, before any image is opened."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

NO_LABEL_FILE = "left out {} images with no label file. An empty one would mean no objects"
NOT_LISTED = "left out {} images that the labels do not list"


class Box(NamedTuple):
    name: str
    corners: Sequence[float]  # x0, y0, x1, y1, in either order
    crowd: bool = False
    difficult: bool = False
    fractional: bool = False  # in fractions of the image, not pixels


@dataclass(slots=True)
class Entry:
    """One image."""

    name: str = ""  # a path, with or without the suffix
    boxes: list[Box] = field(default_factory=list)
    size: tuple[float, float] = (0, 0)  # width and height, if stated
    image_id: int | str | None = None
    label_file: str = ""  # if it has one of its own
    alias: str = ""  # a second name, tried after `name`
    file: str = ""  # if the reader has already met the image
    optional: bool = False  # only inferred, so that a missing image is no error


@dataclass
class Labels:
    """
    Attributes:
        folders: where the images may be, the likeliest first.
        classes: those that the files declare, with their ids.
        other_images: with a list, every image in it or beside a labelled one should have an entry.
        unlabelled_text: the warning for those that have none.
        upright: boxes are known to be drawn after EXIF rotation, whichever size is stated.
    """

    format: str
    entries: list[Entry]
    folders: Sequence[Path]
    classes: dict[str, int | str | None] = field(default_factory=dict)
    other_images: Sequence[str] | None = None
    unlabelled_text: str = NOT_LISTED
    upright: bool = False
