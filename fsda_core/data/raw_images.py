"""
Images that are not plain 8-bit pictures: deeper ones, stacks, and those with other channels. Pillow
would turn them nearly black or white, or read only a stack's first page.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from detectron2.config import CfgNode
from PIL import Image

from .. import limits
from ..errors import UserError

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_BIT_DEPTH = 24  # its offset in the file
_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
_PHOTOMETRIC = tifffile.PHOTOMETRIC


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

    def to_bytes(self, values: np.ndarray) -> np.ndarray:
        if values.dtype == np.uint8:
            return np.ascontiguousarray(values)
        black, white = self.range

        def scaled(x: np.ndarray) -> np.ndarray:
            shades = np.nan_to_num((x.astype(np.float32) - black) * (255 / (white - black)))
            return shades.round().clip(0, 255).astype(np.uint8)

        return scaled(np.arange(2**16))[values] if values.dtype == np.uint16 else scaled(values)


class Layout(NamedTuple):
    size: tuple[int, int]
    orientation: int = 1
    planes: int = 1
    channels: int = 1
    is_picture: bool = True  # grey or RGB, with or without alpha

    def require_choices(self, path: str, rule: PixelRule) -> None:
        if self.planes > 1 and not (
            rule.plane == "max" or rule.plane in map(str, range(self.planes))
        ):
            raise UserError(
                f"{path} is a stack of {self.planes} planes. Pass INPUT.PIXELS.PLANE with one of 0 "
                f"to {self.planes - 1}, or with 'max' for the brightest value of each pixel."
            )
        if not self.is_picture and not (rule.channels and max(rule.channels) < self.channels):
            raise UserError(
                f"{path} has {self.channels} channels. Pass INPUT.PIXELS.CHANNELS with one of 0 to "
                f"{self.channels - 1} for grey, or with those for red, green and blue: 1,0."
            )


def raw_layout(path: str) -> Layout | None:
    """None for a plain picture."""
    with open(path, "rb") as file:
        start = file.read(_PNG_BIT_DEPTH + 1)
    if start.startswith(b"\x89PNG") and start[_PNG_BIT_DEPTH:] == b"\x10":
        with Image.open(path) as image:
            return Layout(image.size)
    if not start.startswith(_TIFF_STARTS):
        return None
    with tifffile.TiffFile(path) as tiff:
        series = _series(tiff)
        layout, page = _layout(series), series[0].keyframe
        if layout.planes == 1 and layout.is_picture and series[0].dtype in (np.uint8, np.bool_):
            return None
        if page.photometric not in (
            _PHOTOMETRIC.MINISBLACK,
            _PHOTOMETRIC.MINISWHITE,
            _PHOTOMETRIC.RGB,
        ):
            raise ValueError("a deep TIFF or a stack must be grey or RGB")
        if sum(part.nbytes for part in series) > limits.IMAGE_BYTES:
            raise UserError(
                f"{path} unpacks to over {limits.IMAGE_BYTES // limits.GB} GB. Split it."
            )
        return layout


def read_raw(path: str, rule: PixelRule) -> tuple[np.ndarray, int]:
    """The chosen plane and channels as `[H,W,3]`, and the EXIF orientation."""
    with open(path, "rb") as file:
        is_tiff = file.read(4) in _TIFF_STARTS
    if not is_tiff:
        return _three(np.atleast_3d(imagecodecs.imread(path, codec="png"))), 1
    with tifffile.TiffFile(path) as tiff:
        series = _series(tiff)
        layout, axes = _layout(series), "P" + series[0].axes
        values = (
            np.stack([part.asarray() for part in series])
            if series[1:]
            else series[0].asarray()[None]
        )
        inverted = series[0].keyframe.photometric == _PHOTOMETRIC.MINISWHITE
        white = 2 ** series[0].keyframe.bitspersample - 1 if values.dtype.kind == "u" else 1
    order = sorted(range(len(axes)), key=lambda i: {"Y": 1, "X": 2, "C": 3, "S": 4}.get(axes[i], 0))
    values = values.transpose(order).reshape(layout.planes, *layout.size[::-1], layout.channels)
    values = (
        values[0 if layout.planes == 1 else int(rule.plane)]
        if rule.plane != "max"
        else values.max(0)
    )
    values = white - values if inverted else values
    if layout.is_picture:
        return _three(values), layout.orientation
    values = values[..., list(rule.channels)]
    if len(rule.channels) == 2:
        values = np.pad(values, ((0, 0), (0, 0), (0, 1)))
    return _three(values), layout.orientation


def _three(values: np.ndarray) -> np.ndarray:
    return values[..., :3] if values.shape[2] > 2 else values[..., :1].repeat(3, axis=2)


def _series(tiff: tifffile.TiffFile) -> list[Any]:
    """Those of other shapes are previews and labels."""
    first = tiff.series[0]
    return [part for part in tiff.series if (part.shape, part.dtype) == (first.shape, first.dtype)]


def _layout(series: list[Any]) -> Layout:
    page, pairs = series[0].keyframe, list(zip(series[0].axes, series[0].shape, strict=True))
    channels = math.prod(size for axis, size in pairs if axis in "CS")
    planes = len(series) * math.prod(size for axis, size in pairs if axis not in "CSYX")
    grey = page.photometric in (_PHOTOMETRIC.MINISBLACK, _PHOTOMETRIC.MINISWHITE)
    extras = tuple(page.extrasamples)
    plain = channels == page.samplesperpixel and (
        not extras or (len(extras) == 1 and extras[0] in _ALPHA)
    )
    is_picture = plain and not (grey and channels - len(extras) > 1)
    orientation = int(page.tags.valueof("Orientation", 1))
    return Layout((page.imagewidth, page.imagelength), orientation, planes, channels, is_picture)
