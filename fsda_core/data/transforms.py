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
        placed.append(replace(tile, boxes=tile.boxes + np.array([left, top, left, top])))
    whole = _combined(canvas, placed)
    return _cropped(whole, canvas, whole.boxes)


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
        placed.append(_cropped(tile, canvas, tile.boxes * np.tile(scale, 2) + np.tile([x0, y0], 2)))
    return _combined(canvas, placed)


def zoom_and_shift(sample: Sample, side: int, scale: float, shift: np.ndarray) -> Sample:
    """Scale about the centre, move by `shift` (x, y) pixels, and crop or pad to a square."""
    height, width = sample.image.shape[:2]
    offset = side / 2 + shift - scale * np.array([width, height]) / 2
    # OpenCV puts a pixel's centre at whole numbers, where boxes put its corner.
    matrix = np.column_stack([scale * np.eye(2), offset + (scale - 1) / 2])
    image = cv2.warpAffine(sample.image, matrix, (side, side), borderValue=(PADDING_GREY,) * 3)
    return _cropped(sample, image, sample.boxes * scale + np.tile(offset, 2))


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
        size = tuple((placed[2:] - placed[:2]).tolist())
        pixels = _resized(sample.image[visible[1] : visible[3], visible[0] : visible[2]], size)
        pixels = recolour(pixels) if recolour else pixels
        canvas[placed[1] : placed[3], placed[0] : placed[2]] = pixels
        scale = np.tile((placed[2:] - placed[:2]) / (visible[2:] - visible[:2]), 2)
    moved = (sample.boxes - np.tile(visible[:2], 2)) * scale + np.tile(placed[:2], 2)
    return _cropped(sample, canvas, moved)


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
    boxes = sample.boxes.copy()
    boxes[:, edges] = sample.image.shape[axis] - sample.boxes[:, edges[::-1]]
    return replace(sample, image=cv2.flip(sample.image, axis), boxes=boxes)


def _resized(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Pillow's bilinear filter, which torch has vectorised."""
    pixels = torch.tensor(image).permute(2, 0, 1)[None]
    resized = F.interpolate(pixels, size[::-1], mode="bilinear", antialias=True)
    return np.ascontiguousarray(resized[0].permute(1, 2, 0))


def _cropped(sample: Sample, image: np.ndarray, moved_boxes: np.ndarray) -> Sample:
    boxes = moved_boxes.clip(0, np.tile(image.shape[1::-1], 2))
    sides, whole_sides = (b[:, 2:] - b[:, :2] for b in (boxes, moved_boxes))
    keep = (
        (sides.min(1) > MIN_BOX_SIDE)
        & (sides.prod(1) > _MIN_VISIBLE_SHARE * whole_sides.prod(1))
        & (sides.max(1) < _MAX_ASPECT_RATIO * sides.min(1))
    )
    return Sample(image, boxes[keep], sample.classes[keep], sample.domains[keep])


def _combined(image: np.ndarray, samples: Sequence[Sample]) -> Sample:
    return Sample(
        image,
        np.concatenate([sample.boxes for sample in samples]),
        np.concatenate([sample.classes for sample in samples]),
        np.concatenate([sample.domains for sample in samples]),
    )
