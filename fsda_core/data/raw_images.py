"""
From stored values to 8-bit RGB, for images that are not plain 8-bit pictures. Pillow would turn
deeper ones nearly black or white.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import imagecodecs
import numpy as np
from detectron2.config import CfgNode
from PIL import ImageFile

_HEADER_BYTES = 2**16
_PNG_BIT_DEPTH = 24  # its offset in the file
_JPEG2000_BIT_DEPTH = re.compile(rb"\xff\x4f\xff\x51.{38}(.)", re.DOTALL)  # less one, and a sign
_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
_USUAL_NO_DATA = re.compile(r"-(9{3,}|3276[78]|214748364[78])")  # the whole part
_BEYOND_DATA = 1e30  # float32's limits also mark gaps


@dataclass(frozen=True)
class PixelRule:
    """How such an image becomes 8-bit RGB. The fields are those of `INPUT.PIXELS`."""

    range: tuple[float, ...] = ()
    channels: tuple[int, ...] = ()
    plane: str = ""

    @classmethod
    def from_config(cls, cfg: CfgNode | None) -> "PixelRule":
        if cfg is None:
            return cls()
        pixels = cfg.INPUT.PIXELS
        return cls(tuple(pixels.RANGE), tuple(pixels.CHANNELS), pixels.PLANE)


class RawPicture(NamedTuple):
    values: np.ndarray  # [H,W,C]: grey; red and green; or RGB. NaN where there is no data
    opacity: np.ndarray | None = None  # [H,W,1], from 0 to 1
    orientation: int = 1

    @property
    def is_deep(self) -> bool:
        return self.values.dtype != np.uint8

    def to_bytes(self, range: tuple[float, ...]) -> np.ndarray:
        """`[H,W,3]` uint8, on white. `range` holds the values that become black and white."""
        shades = self.values
        if shades.dtype == np.uint16 and shades.size > 2**16:
            shades = _scaled(np.arange(2**16), *range)[shades]  # a table is quicker
        elif self.is_deep:
            shades = _scaled(shades, *range)
        if shades.shape[2] == 2:
            shades = np.pad(shades, ((0, 0), (0, 0), (0, 1)))
        if self.opacity is not None:
            shades = (255 - (255 - shades) * self.opacity).round().astype(np.uint8)
        return shades.repeat(3, axis=2) if shades.shape[2] == 1 else np.ascontiguousarray(shades)


def is_deep(image: ImageFile.ImageFile, path: str) -> bool:
    """Whether a file that Pillow has opened has over 8 bits. In colour, its mode does not tell."""
    if image.mode[0] in "IF":
        if image.format == "FITS":
            raise ValueError("Pillow misreads FITS files of over 8 bits, so save it as a TIFF")
        return True
    if image.format == "PPM":
        return image.tile[0][0] != "raw" and image.mode == "RGB" and image.tile[0][3][-1] > 255  # type: ignore
    if image.format not in ("PNG", "JPEG2000"):
        return False
    with open(path, "rb") as file:
        if image.format == "PNG":
            return file.read(_PNG_BIT_DEPTH + 1)[-1] == 16
        found = _JPEG2000_BIT_DEPTH.search(file.read(_HEADER_BYTES))
    return found is not None and found[1][0] >= 8


def read_deep(image: ImageFile.ImageFile, path: str, orientation: int) -> RawPicture:
    """For a file of which :func:`is_deep` holds."""
    if image.format in ("PNG", "JPEG2000"):
        values = imagecodecs.imread(path, codec="png" if image.format == "PNG" else "jpeg2k")
    elif image.mode == "RGB":
        values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)[..., ::-1]  # type: ignore[index]
    else:
        values = np.asarray(image)
    if (values := np.atleast_3d(values)).shape[2] % 2:
        return RawPicture(without_no_data(values), None, orientation)
    return RawPicture(values[..., :-1], opacity_of(values[..., -1:]), orientation)


def opacity_of(alpha: np.ndarray) -> np.ndarray | None:
    """None for an opaque image, and for one whose writer left the channel empty."""
    if not (top := alpha.max()) > 0:
        return None
    # 12 bits are often stored in 16, and 8 in floats.
    opaque = top if top in _WHITES else 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
    return None if alpha.min() >= opaque else (alpha.astype(np.float32) / opaque).clip(0, 1)


def without_no_data(values: np.ndarray, declared: float | None = None) -> np.ndarray:
    """Deep values with NaN for `declared`, and for the marks that are used without saying so."""
    if values.dtype == np.uint8 or (declared is None and values.dtype.kind == "u"):
        return values
    with np.errstate(over="ignore"):  # the marks may not fit the values' type
        gaps = ~(np.abs(values) < _BEYOND_DATA) | (values == declared)
    # The lowest value would be black anyway, so a wrong guess costs only its place in the range.
    if _USUAL_NO_DATA.fullmatch(str(int(lowest := values.min(where=~gaps, initial=0)))):
        gaps |= values == lowest
    if not gaps.any():
        return values
    return np.where(gaps, np.nan, values.astype(np.result_type(values, np.float32)))


def _scaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    shades = values.astype(np.result_type(values, np.float32)).clip(black, white) - black
    return np.nan_to_num(shades * (255 / (white - black))).round().clip(0, 255).astype(np.uint8)
