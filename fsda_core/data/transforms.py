"""Deterministic operations on a :class:`Sample`. A detector's recipe draws their parameters."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from .sample import Sample

PADDING_GREY = 114

# After cropping, a box is kept if it passes all three.
MIN_BOX_SIDE = 2
_MIN_VISIBLE_SHARE = 0.1
_MAX_ASPECT_RATIO = 100


def mosaic(tiles: Sequence[Sample], side: int, meeting_point: tuple[int, int]) -> Sample:
    """Four images around a point (x, y) of a square canvas, in reading order."""
    canvas = np.full((side, side, 3), PADDING_GREY, np.uint8)
    placed = []
    for index, tile in enumerate(tiles):
        height, width = tile.image.shape[:2]
        left = meeting_point[0] - (width if index % 2 == 0 else 0)
        top = meeting_point[1] - (height if index < 2 else 0)
        x0, y0, x1, y1 = max(left, 0), max(top, 0), min(left + width, side), min(top + height, side)
        canvas[y0:y1, x0:x1] = tile.image[y0 - top : y1 - top, x0 - left : x1 - left]
        placed.append(_moved(tile, 1, (left, top)))
    return _cropped(_combined(canvas, placed), canvas)


def grid(tiles: Sequence[Sample], columns: int) -> Sample:
    """`columns` x `columns` images, shrunk to fill the size of the first."""
    height, width = tiles[0].image.shape[:2]
    lefts, tops = (np.linspace(0, side, columns + 1).astype(int) for side in (width, height))
    canvas, placed = np.empty_like(tiles[0].image), []
    for index, tile in enumerate(tiles):
        row, column = divmod(index, columns)
        (x0, x1), (y0, y1) = lefts[column : column + 2], tops[row : row + 2]
        canvas[y0:y1, x0:x1] = Image.fromarray(tile.image).resize(
            (x1 - x0, y1 - y0), Image.Resampling.BOX
        )
        scale = np.array([x1 - x0, y1 - y0]) / tile.image.shape[1::-1]
        placed.append(_moved(tile, scale, (x0, y0)))
    return _cropped(_combined(canvas, placed), canvas)


def zoom_and_shift(sample: Sample, side: int, scale: float, shift: np.ndarray) -> Sample:
    """Scale about the centre, move by `shift` (x, y) pixels, and crop or pad to a square."""
    height, width = sample.image.shape[:2]
    offset = side / 2 + shift - scale * np.array([width, height]) / 2
    # OpenCV puts a pixel's centre at whole numbers, where boxes put its corner.
    matrix = np.column_stack([scale * np.eye(2), offset + (scale - 1) / 2])
    image = cv2.warpAffine(sample.image, matrix, (side, side), borderValue=(PADDING_GREY,) * 3)
    return _cropped(_moved(sample, scale, offset), image)


def crop(sample: Sample, corner: np.ndarray, side: int) -> Sample:
    """The square at `corner` (x, y), as far as the image reaches."""
    x, y = corner
    return _cropped(_moved(sample, 1, -corner), sample.image[y : y + side, x : x + side])


def view(
    sample: Sample,
    window: np.ndarray,
    side: int,
    fill: tuple[int, int, int],
    recolour: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Sample:
    """
    What lies in `window` (x0, y0, x1, y1), which may reach past the image, as a square. `recolour`
    gets the visible pixels, which are fewer than the image's, and not the fill.
    """
    scale = np.tile(side / (window[2:] - window[:2]), 2)
    visible = window.round().clip(0, np.tile(sample.image.shape[1::-1], 2)).astype(int)
    placed = ((visible - np.tile(window[:2], 2)) * scale).round().clip(0, side).astype(int)
    canvas = np.tile(np.array([[fill] * side], np.uint8), (side, 1, 1))
    if (visible[2:] > visible[:2]).all() and (placed[2:] > placed[:2]).all():
        size = (placed[2:] - placed[:2]).tolist()
        pixels = resized(sample.image[visible[1] : visible[3], visible[0] : visible[2]], *size)
        pixels = recolour(pixels) if recolour else pixels
        canvas[placed[1] : placed[3], placed[0] : placed[2]] = pixels
        scale = np.tile((placed[2:] - placed[:2]) / (visible[2:] - visible[:2]), 2)
    return _cropped(_moved(sample, scale[:2], placed[:2] - visible[:2] * scale[:2]), canvas)


def mixup(first: Sample, second: Sample, weight: float) -> Sample:
    """Blend two images of one size, with `weight` for the first. All boxes are kept."""
    image = cv2.addWeighted(first.image, weight, second.image, 1 - weight, 0)
    return _combined(image, [first, second])


def scale_hsv(sample: Sample, gains: np.ndarray) -> Sample:
    """Multiply hue, saturation and value by three gains."""
    table = np.arange(256)[:, None] * gains
    table[:, 0] %= 180
    hsv = cv2.cvtColor(sample.image, cv2.COLOR_RGB2HSV)
    hsv = cv2.LUT(hsv, table.clip(0, 255).astype(np.uint8)[None])
    return replace(sample, image=cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB))


def flip(sample: Sample, horizontal: bool) -> Sample:
    axis = 1 if horizontal else 0
    edges = [0, 2] if horizontal else [1, 3]
    boxes, areas = sample.boxes.copy(), sample.open_areas.copy()
    for corners in (boxes, areas):
        corners[:, edges] = sample.image.shape[axis] - corners[:, edges[::-1]]
    return replace(sample, image=cv2.flip(sample.image, axis), boxes=boxes, open_areas=areas)


def resized(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """With the filter of Pillow and of Detectron2's predictor, which torch has vectorised."""
    if image.shape[:2] == (height, width):
        return image
    pixels = torch.tensor(image).permute(2, 0, 1)[None]
    pixels = F.interpolate(pixels, (height, width), mode="bilinear", antialias=True)
    return np.ascontiguousarray(pixels[0].permute(1, 2, 0).numpy())


def _moved(
    sample: Sample, scale: float | np.ndarray, offset: np.ndarray | tuple[int, int]
) -> Sample:
    """The labels alone. `scale` is a number or, like `offset`, x and y."""
    boxes, areas = (
        (corners.reshape(-1, 2) * scale + offset).reshape(-1, 4)
        for corners in (sample.boxes, sample.open_areas)
    )
    return Sample(sample.image, boxes, sample.classes, sample.domains, areas)


def _cropped(sample: Sample, image: np.ndarray) -> Sample:
    """The labels that lie within `image`, on that."""
    boxes = sample.boxes.clip(0, image.shape[1::-1] * 2)
    sides, whole_sides = (b[:, 2:] - b[:, :2] for b in (boxes, sample.boxes))
    keep = (
        (sides.min(1) > MIN_BOX_SIDE)
        & (sides.prod(1) > _MIN_VISIBLE_SHARE * whole_sides.prod(1))
        & (sides.max(1) < _MAX_ASPECT_RATIO * sides.min(1))
    )
    return Sample(image, boxes[keep], sample.classes[keep], sample.domains[keep], sample.open_areas)


def _combined(image: np.ndarray, samples: Sequence[Sample]) -> Sample:
    return Sample(
        image,
        np.concatenate([sample.boxes for sample in samples]),
        np.concatenate([sample.classes for sample in samples]),
        np.concatenate([sample.domains for sample in samples]),
        np.concatenate([sample.open_areas for sample in samples]),
    )
