"""Decoding image files. Sizes and pixels are those after EXIF rotation."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from tqdm import tqdm

from .. import limits
from ..errors import UserError
from .image_formats import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from .image_formats import PILLOW_FORMATS
from .image_formats import is_image as is_image
from .problems import Problems
from .raw_images import PixelRule, raw_layout, read_raw

_QUARTER_TURNS = (5, 6, 7, 8)
_PART = 100
_ORIENTATION = ExifTags.Base.Orientation

logging.getLogger("tifffile").addHandler(logging.NullHandler())


def inspect_image(path: str, stated: tuple[float, float], rule: PixelRule) -> dict[str, Any]:
    """The start of a record, from the header. Its size must be the `stated` one, if any."""
    record: dict[str, Any] = {"file_name": path}
    with _reading(path):
        if layout := raw_layout(path):
            layout.require_choices(path, rule)
            size, orientation, record["pixels"] = layout.size, layout.orientation, rule
        else:
            with Image.open(path, formats=PILLOW_FORMATS) as image:
                # Pillow already gives a TIFF's size after rotation.
                size, orientation = image.size, image.format != "TIFF" and _orientation(image)
    if size[0] * size[1] > limits.IMAGE_PIXELS:
        raise _too_large(path)
    turned = orientation in _QUARTER_TURNS
    width, height = size[::-1] if turned else size
    if all(stated) and stated != (width, height):
        cause = (
            "Its EXIF data turns it, and the labels ignore that: remove the orientation tag."
            if turned and stated == (height, width)
            else "Use the images that were labelled, or scale the labels to these."
        )
        raise UserError(
            f"{path} is {width}x{height}, but its labels say {stated[0]:g}x{stated[1]:g}. {cause}"
        )
    # A stated size vouches for a quarter turn of an oblong image. Nothing does for the others.
    if orientation in range(2, 9) and not (turned and all(stated) and width != height):
        record["turned"] = orientation
    return record | {"width": width, "height": height}


def read_image(record: dict[str, Any], scale: float = 1.0) -> np.ndarray:
    """
    A record's image as `[H,W,3]` uint8 RGB.

    Args:
        scale: the caller will shrink it by this, so it may come smaller where that is quicker.
    """
    path = record["file_name"]
    with _reading(path):
        if rule := record.get("pixels"):
            values, orientation = read_raw(path, rule)
            image = Image.fromarray(rule.to_bytes(values))
            image.getexif()[_ORIENTATION] = orientation
            return np.asarray(ImageOps.exif_transpose(image))
        with Image.open(path, formats=PILLOW_FORMATS) as file:
            _orientation(file)  # Pillow caches it, so decoding turns the image as its size said
            # Twice what is needed, so that the caller's filter still decides the look.
            file.draft(None, (int(2 * scale * file.width) + 1, int(2 * scale * file.height) + 1))
            file.load()
            ImageOps.exif_transpose(file, in_place=True)
            return np.asarray(file if file.mode == "RGB" else file.convert("RGB"))


def readable(records: Sequence[dict[str, Any]], problems: Problems) -> list[dict[str, Any]]:
    """Decode every image, and return the records of those that are sound."""

    def fault(record: dict[str, Any]) -> str | None:
        try:
            read_image(record, scale=0)
        except UserError as error:
            return str(error)
        return None

    # The threads would restore the warnings' filters out of turn. In parts, so that Ctrl-C works.
    with warnings.catch_warnings(), ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        starts = tqdm(range(0, len(records), _PART), "decoding images", leave=False, disable=None)
        faults = [text for i in starts for text in pool.map(fault, records[i : i + _PART])]
    problems.errors += filter(None, faults)
    return [record for record, text in zip(records, faults, strict=True) if text is None]


def require_readable(records: Sequence[dict[str, Any]]) -> None:
    """A damaged image must not stop a run halfway."""
    readable(records, problems := Problems())
    problems.report()


def raw_values(record: dict[str, Any]) -> np.ndarray:
    """`[H,W,3]` as stored, for a record with `pixels`."""
    with _reading(record["file_name"]):
        return read_raw(record["file_name"], record["pixels"])[0]


def _orientation(image: Image.Image) -> int:
    # A PNG's own method decodes the whole file to look for more, too slow for checking a set.
    return Image.Image.getexif(image).get(_ORIENTATION, 1)


def _too_large(path: str) -> UserError:
    return UserError(f"{path} has over {limits.IMAGE_PIXELS:,} pixels. Cut it into parts.")


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of large images, odd metadata and transparency
            yield
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except Exception as error:  # a damaged file can make a decoder raise nearly anything
        raise UserError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error
