"""TIFF files, through tifffile. Pillow lacks many of their codecs and layouts."""

import logging
import math
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from .. import limits
from ..errors import UserError
from .raw_images import PixelRule, RawPicture, opacity_of, without_no_data

_MODES = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB"}
_COLOURS = {**{kind: 3 + (mode == "CMYK") for kind, mode in _MODES.items()}, PHOTOMETRIC.RGB: 3}
_JPEGS = (COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_ALPHAS = ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))

logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Tiff:
    """The image in an open file, as planes of channels, under the user's choice among them."""

    def __init__(self, file: tifffile.TiffFile, path: str, rule: PixelRule) -> None:
        # Series of other shapes are previews and labels.
        first = next((s for s in file.series if not s.keyframe.is_reduced), file.series[0])
        self.series = [s for s in file.series if (s.shape, s.dtype) == (first.shape, first.dtype)]
        page: Any = first.keyframe  # tifffile's types allow None for most of its fields
        self.page = page
        self.file, self.path, self.rule = file, path, rule
        self.size = page.imagewidth, page.imagelength
        self.orientation = int(page.tags.valueof("Orientation", 1))

        axes = list(zip(first.axes, first.shape, strict=True))
        self.channels = math.prod(size for axis, size in axes if axis in "CS")
        self.planes = len(self.series) * math.prod(n for axis, n in axes if axis not in "CSYX")
        self.colours = _COLOURS.get(page.photometric, 1)
        self.extras = tuple(page.extrasamples)
        if page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4 and not self.extras:
            self.extras = (EXTRASAMPLE.UNASSALPHA,)  # which OpenCV does not declare
        has_alpha = self.extras in _ALPHAS
        self.is_picture = self.channels == page.samplesperpixel == self.colours + has_alpha
        self._require_choices()
        # Writers also declare a fourth band, such as infrared, as alpha. A choice overrules that.
        self.is_picture &= not (has_alpha and self._has_chosen_channels())

    @property
    def needs_rule(self) -> bool:
        """Whether its pixels depend on `INPUT.PIXELS`."""
        return self.planes > 1 or not self.is_picture or self.page.dtype not in (np.uint8, np.bool_)

    def read(self) -> RawPicture:
        if not self.needs_rule and self._is_left_to_pillow():
            with Image.open(self.path, formats=["TIFF"]) as image:  # which also turns it
                return RawPicture(np.asarray(image.convert("RGB")))
        values, chosen = self._planes(), range(self.planes)
        if self.planes > 1 and self.rule.plane != "max":
            chosen = range(number := int(self.rule.plane), number + 1)
        planes = [self._shades(values[index], index) for index in chosen]
        values = np.fmax.reduce(planes) if planes[1:] else planes[0]
        if not self.is_picture or not self.extras:
            return RawPicture(values, None, self.orientation)
        values, opacity = values[..., :-1], opacity_of(values[..., -1:])
        if opacity is not None and self.extras[0] == EXTRASAMPLE.ASSOCALPHA:
            unmixed = values / np.where(opacity > 0, opacity, 1)
            values = (
                unmixed.round().clip(0, 255).astype(np.uint8) if values.itemsize == 1 else unmixed
            )
        return RawPicture(values, opacity, self.orientation)

    def _is_left_to_pillow(self) -> bool:
        codec = self.page.compression
        unknown = codec == COMPRESSION.OJPEG or codec not in tifffile.TIFF.DECOMPRESSORS
        subsampled = self.page.photometric == PHOTOMETRIC.YCBCR and self.page.is_subsampled
        return unknown or (subsampled and codec not in _JPEGS)

    def _has_chosen_channels(self) -> bool:
        return bool(self.rule.channels) and max(self.rule.channels) < self.channels

    def _require_choices(self) -> None:
        if sum(part.nbytes for part in self.series) > limits.IMAGE_BYTES:
            raise UserError(
                f"{self.path} unpacks to over {limits.IMAGE_BYTES // limits.GB} GB. Split it."
            )
        if self.planes > 1 and self.rule.plane not in ("max", *map(str, range(self.planes))):
            raise UserError(
                f"{self.path} is a stack of {self.planes} planes. Pass INPUT.PIXELS.PLANE with one "
                f"of 0 to {self.planes - 1}, or with 'max' for the brightest value of each pixel."
            )
        if not (self.is_picture or self._has_chosen_channels()):
            raise UserError(
                f"{self.path} has {self.channels} channels. Pass INPUT.PIXELS.CHANNELS with one of "
                f"0 to {self.channels - 1} for grey, or with those for red, green and blue: 1,0."
            )

    def _planes(self) -> np.ndarray:
        """`[P,H,W,C]`, as stored."""
        ends = map(sum, zip(self.page.dataoffsets, self.page.databytecounts, strict=False))
        # Some decoders would fill in what is missing.
        if self.page.compression != COMPRESSION.NONE and max(ends) > self.file.filehandle.size:
            raise ValueError("the file is cut short")
        parts = [part.asarray() for part in self.series]
        values = np.stack(parts) if parts[1:] else parts[0][None]
        ranks = [{"Y": 1, "X": 2, "C": 3, "S": 4}.get(a, 0) for a in "P" + self.series[0].axes]
        values = values.transpose(np.argsort(ranks, kind="stable"))
        return values.reshape(self.planes, *self.size[::-1], self.channels)

    def _shades(self, values: np.ndarray, plane: int) -> np.ndarray:
        """A plane's chosen channels, or its grey or RGB and then any alpha."""
        if not self.is_picture:
            return self._intensities(values[..., list(self.rule.channels)])
        colours, kind = values[..., : self.colours], self.page.photometric
        if kind == PHOTOMETRIC.PALETTE:
            colours = self._colour_table(plane)[colours[..., 0].astype(np.intp)]
        elif kind in _MODES and not (kind == PHOTOMETRIC.YCBCR and self.page.compression in _JPEGS):
            if colours.dtype.kind != "u":
                raise ValueError(f"{_MODES[kind]} must be in whole numbers, so save it as RGB")
            data = (colours >> max(0, self.page.bitspersample - 8)).astype(np.uint8).tobytes()
            colours = np.asarray(Image.frombytes(_MODES[kind], self.size, data).convert("RGB"))
        else:
            colours = self._intensities(colours)
        return np.dstack([colours, values[..., -1]]) if self.extras else colours

    def _intensities(self, values: np.ndarray) -> np.ndarray:
        if isinstance(bits := self.page.bitspersample, tuple):
            bits = 8 * values.itemsize  # tifffile has unpacked the likes of RGB565
        white = 2**bits - 1 if values.dtype.kind in "ub" else 1
        if bits < 8:
            values, white = (values * (255 / white)).round().astype(np.uint8), 255
        declared = (
            self.page.tags.valueof("GDAL_NODATA", "").replace(",", ".").replace("None", "").strip()
        )
        values = np.abs(values) if values.dtype.kind == "c" else values
        values = without_no_data(values, float(declared) if declared else None)
        return white - values if self.page.photometric == PHOTOMETRIC.MINISWHITE else values

    def _colour_table(self, plane: int) -> np.ndarray:
        """`[N,3]` uint8. Each page may have its own."""
        pages: list[Any] = [page for part in self.series for page in part.pages]
        table = pages[plane % len(pages)].aspage().colormap
        table = (self.page.colormap if table is None else table).T
        return (table >> 8 if table.max() > 255 else table).astype(np.uint8)
