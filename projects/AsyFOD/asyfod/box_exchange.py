"""AcroFOD's box-level augmentation: objects of one class swap their pixels."""

from dataclasses import replace

import numpy as np

from fsda_core.data import Sample
from fsda_core.ops.box_swap import swap_boxes

_ASPECT_QUOTIENTS = (0.5, 1.5)
_MAX_COVER = 0.3


def exchange_boxes(sample: Sample, mode: str, rng: np.random.Generator) -> Sample:
    """
    Swap pairs of similarly shaped boxes, each as `mask * incoming + (1 - mask) * original`.

    Boxes and classes stay. A domain belongs to the object, so it moves with the pixels wherever the
    incoming object outweighs the original one.

    Args:
        mode: the mask. "direct": 1. "mixture": one Beta(8, 8) draw a pair. "gaussian": a bell on
            the box's centre.
    """
    boxes = sample.boxes.round().astype(np.int64)
    sides = boxes[:, 2:] - boxes[:, :2]
    usable = sides.min(1) > 0
    classes, counts = np.unique(sample.classes[usable], return_counts=True)
    groups = [np.flatnonzero(usable & (sample.classes == index)) for index in classes[counts > 1]]
    if not groups:
        return sample
    pairs = np.concatenate([group[_draw_pairs(boxes[group], rng)] for group in groups])
    peaks = rng.beta(8, 8, len(pairs)) if mode == "mixture" else np.ones(len(pairs))
    sigmas = np.full(len(boxes), np.inf)
    if mode == "gaussian":
        # As a share of the box. The spread grows faster than the box, so small ones barely change.
        sigmas = np.sqrt(2 * sides.prod(1) / np.pi) / (len(sample.image) / 4)
    image, origins = swap_boxes(sample.image, boxes, sigmas, pairs, peaks)
    return replace(sample, image=image, domains=sample.domains[origins])


def _draw_pairs(boxes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`[P,2]` indices into two or more boxes of one class. A box can be in several pairs."""
    count, draws = len(boxes), int(0.9 * len(boxes)) + 6
    first = rng.integers(count, size=draws)
    second = (first + rng.integers(1, count, size=draws)) % count
    aspects = (boxes[:, 2] - boxes[:, 0]) / (boxes[:, 3] - boxes[:, 1])
    quotients, (low, high) = aspects[first] / aspects[second], _ASPECT_QUOTIENTS
    clear = _covers_little(boxes)
    suitable = clear[first] & clear[second] & (low <= quotients) & (quotients <= high)
    return np.column_stack([first, second])[suitable]


def _covers_little(boxes: np.ndarray) -> np.ndarray:
    """`[K]`: whether a box covers little of every other, so that repainting it spoils none."""
    x0, y0, x1, y1 = boxes.T
    widths = np.minimum.outer(x1, x1) - np.maximum.outer(x0, x0)
    heights = np.minimum.outer(y1, y1) - np.maximum.outer(y0, y0)
    shared = np.maximum(widths, 0) * np.maximum(heights, 0)
    np.fill_diagonal(shared, 0)
    return (shared < _MAX_COVER * (x1 - x0) * (y1 - y0)).all(1)
