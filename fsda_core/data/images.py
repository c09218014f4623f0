"""Finding and decoding image files. Sizes and pixels are those after EXIF rotation."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import UserError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff")
_QUARTER_TURNS = (5, 6, 7, 8)


def list_files(folder: Path) -> list[Path]:
    """The files in a folder and its subfolders, linked ones too, sorted and without hidden ones."""
    files: dict[Path, Path] = {}
    for path in sorted(folder / name for name in glob.glob("**", root_dir=folder, recursive=True)):
        if path.is_file():
            files.setdefault(path.resolve(), path)  # once, however many links lead to it
    return list(files.values())


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def read_image(path: str | Path) -> np.ndarray:
    """`[H,W,3]` uint8 RGB."""
    with _open(path) as image:
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


def checked_size(path: str | Path, stated: tuple[float | None, float | None]) -> tuple[int, int]:
    """An image's width and height. They must be those that its labels state, if they state any."""
    with _open(path) as image:
        # Pillow already gives a TIFF's size after rotation.
        orientation = image.format != "TIFF" and _header_exif(image).get(ExifTags.Base.Orientation)
        turned = orientation in _QUARTER_TURNS
        width, height = image.size[::-1] if turned else image.size
    if all(stated) and stated != (width, height):
        cause = (
            "Its EXIF data turns it, and the labels ignore that: remove the orientation tag."
            if turned and stated == (height, width)
            else "Use the images that were labelled, or scale the labels to these."
        )
        raise UserError(
            f"{path} is {width}x{height}, but its labels say {stated[0]:g}x{stated[1]:g}. {cause}"
        )
    return width, height


def _header_exif(image: Image.Image) -> Image.Exif:
    # A PNG's own method decodes the whole file to look for more, too slow for checking a set.
    return Image.Image.getexif(image)


@contextmanager
def _open(path: str | Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            # Pillow would turn these nearly black or white, and read only a stack's first page.
            if image.mode in ("I", "F") or re.search(r";16[BLN]|I;16", f"{image.mode}{image.tile}"):
                raise UserError(f"{path} has more than 8 bits a channel. Convert it to 8 bits.")
            if image.format == "TIFF" and getattr(image, "is_animated", False):
                raise UserError(f"{path} is a stack of images. Save one image a file.")
            _header_exif(image)  # Pillow caches it, so decoding turns the image as its size said
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error
