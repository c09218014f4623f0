"""Decoding image files. Sizes and pixels are those after EXIF rotation."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, TypeVar

import numpy as np
import tifffile
import torch
from PIL import ExifTags, Image, ImageFile
from torch.nn import functional as F
from tqdm import tqdm

from .. import limits
from ..errors import UserError
from . import jpeg
from .image_formats import PILLOW_FORMATS, TIFF_STARTS
from .problems import Problems
from .raw_images import PixelRule, RawPicture, is_deep, read_deep
from .tiff import Tiff

Result = TypeVar("Result")

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
QUARTER_TURNS = (5, 6, 7, 8)
_PART = 100


def inspect_image(path: str, rule: PixelRule, problems: Problems | None = None) -> dict[str, Any]:
    """The start of a record, from the header. `turned` is its EXIF orientation, if that acts."""
    record: dict[str, Any] = {"file_name": path}
    with _opened(path, rule) as image:
        size, orientation = image.size, _orientation(image)
        if image.needs_rule if isinstance(image, Tiff) else is_deep(image, path):
            record["pixels"] = rule
        if problems and not isinstance(image, Tiff) and (oddity := _oddity(image)):
            problems.tally(oddity, path)
    if size[0] * size[1] > limits.IMAGE_PIXELS:
        raise _too_large(path)
    width, height = size[::-1] if orientation in QUARTER_TURNS else size
    if orientation in _UPRIGHT:
        record["turned"] = orientation
    return record | {"width": width, "height": height}


def read_image(record: dict[str, Any], scale: float = 1.0) -> np.ndarray:
    """
    A record's image as `[H,W,3]` uint8 RGB. What is transparent is white.

    Args:
        scale: the caller will shrink it by this, so it may come smaller where that is quicker.
    """
    rule = record.get("pixels", PixelRule())
    with _opened(record["file_name"], rule) as image:
        if isinstance(image, Tiff) or "pixels" in record:
            raw = _raw_picture(image, record["file_name"])
            picture, orientation = Image.fromarray(raw.to_bytes(rule.range)), raw.orientation
        else:
            orientation, picture = _orientation(image), _decoded(image, scale)
        return np.asarray(
            picture.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else picture
        )


def read_resized(record: dict[str, Any], width: int, height: int) -> np.ndarray:
    """With the filter of Pillow and of Detectron2's predictor, which torch has vectorised."""
    image = read_image(record, max(width / record["width"], height / record["height"]))
    if image.shape[:2] == (height, width):
        return image
    pixels = torch.tensor(image).permute(2, 0, 1)[None]
    pixels = F.interpolate(pixels, (height, width), mode="bilinear", antialias=True)
    return np.ascontiguousarray(pixels[0].permute(1, 2, 0).numpy())


def raw_picture(record: dict[str, Any]) -> RawPicture:
    """The values as stored, for a record with `pixels`."""
    with _opened(record["file_name"], record["pixels"]) as image:
        return _raw_picture(image, record["file_name"])


def readable(records: Sequence[dict[str, Any]], problems: Problems) -> list[dict[str, Any]]:
    """Decode every image, and return the records of those that are sound."""

    def fault(record: dict[str, Any]) -> str | None:
        try:
            read_image(record, scale=0)
        except UserError as error:
            return str(error)
        return None

    faults = for_each_image(fault, records, "decoding images")
    problems.errors += filter(None, faults)
    return [record for record, found in zip(records, faults, strict=True) if not found]


def require_readable(records: Sequence[dict[str, Any]]) -> None:
    """A damaged image must not stop a run halfway."""
    readable(records, problems := Problems())
    problems.report()


def for_each_image(
    work: Callable[[dict[str, Any]], Result], records: Sequence[dict[str, Any]], caption: str
) -> list[Result]:
    # In parts, so that Ctrl-C works.
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        starts = tqdm(range(0, len(records), _PART), caption, leave=False, disable=None)
        return [result for i in starts for result in pool.map(work, records[i : i + _PART])]


def _raw_picture(image: Tiff | ImageFile.ImageFile, path: str) -> RawPicture:
    return image.read() if isinstance(image, Tiff) else read_deep(image, path, _orientation(image))


def _decoded(file: ImageFile.ImageFile, scale: float) -> Image.Image:
    image: Image.Image = jpeg.completed(file) if jpeg.lacks_end_marker(file) else file
    # Twice what is needed, so that the caller's filter still decides the look.
    image.draft(None, (int(2 * scale * image.width) + 1, int(2 * scale * image.height) + 1))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if image.getchannel("A").getbbox():  # some writers leave the channel empty
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _oddity(image: ImageFile.ImageFile) -> str:
    if jpeg.lacks_end_marker(image):
        return "{} images lack JPEG's end marker. They are read if no pixels are missing"
    # The further frames of an MPO are previews and depth maps, and those of a PSD its layers.
    if image.format not in ("MPO", "PSD") and getattr(image, "is_animated", False):
        return "{} images are animations, of which only the first frame is read"
    return ""


def _orientation(image: Tiff | Image.Image) -> int:
    if isinstance(image, Tiff):
        return image.orientation
    # A PNG's own method decodes the whole file to look for more, too slow for checking a set.
    with suppress(SyntaxError):  # Pillow's word for damaged EXIF data, which viewers pass over
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return 1


def _too_large(path: str) -> UserError:
    return UserError(f"{path} has over {limits.IMAGE_PIXELS:,} pixels. Cut it into parts.")


@contextmanager
def _opened(path: str, rule: PixelRule) -> Iterator[Tiff | ImageFile.ImageFile]:
    """With only its header read. Whatever goes wrong inside is reported as the file's fault."""
    try:
        with open(path, "rb") as file:
            yield _header(file, path, rule)
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except Image.UnidentifiedImageError as error:
        raise UserError(
            f"Cannot read the image {path}: it is damaged, or in a format that Pillow does not "
            "decode. Replace or remove it."
        ) from error
    except Exception as error:  # a damaged file can make a decoder raise nearly anything
        raise UserError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error


def _header(file: BinaryIO, path: str, rule: PixelRule) -> Tiff | ImageFile.ImageFile:
    start = file.read(4)
    file.seek(0)
    if start in TIFF_STARTS:
        return Tiff(tifffile.TiffFile(file), path, rule)
    return Image.open(file, formats=PILLOW_FORMATS)
