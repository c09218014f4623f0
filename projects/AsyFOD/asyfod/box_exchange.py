"""AcroFOD's box-level augmentation: objects of one class swap their pixels."""

from dataclasses import replace

import cv2
import numpy as np

from fsda_core.data import Sample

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
    image, domains = sample.image.copy(), sample.domains.copy()
    boxes = sample.boxes.round().astype(int)
    sides = boxes[:, 2:] - boxes[:, :2]
    for category in np.unique(sample.classes):
        members = np.flatnonzero((sample.classes == category) & (sides.min(1) > 0))
        if len(members) < 2:
            continue
        clear = _covers_little(boxes[members])
        for _ in range(int(0.9 * len(members)) + 6):
            drawn = rng.choice(len(members), 2, replace=False)
            pair = members[drawn]
            aspects = sides[pair, 0] / sides[pair, 1]
            low, high = _ASPECT_QUOTIENTS
            if clear[drawn].all() and low <= aspects[0] / aspects[1] <= high:
                share = rng.beta(8, 8) if mode == "mixture" else 1.0
                replaced = _swap(image, boxes[pair], share, gaussian=mode == "gaussian")
                domains[pair] = np.where(replaced, domains[pair[::-1]], domains[pair])
    return replace(sample, image=image, domains=domains)


def gaussian_mask(width: int, height: int, canvas_side: int) -> np.ndarray:
    """`[height,width,1]`. Its spread grows faster than the box, so small boxes barely change."""
    relative_sigma = np.sqrt(2 * width * height / np.pi) / (canvas_side / 4)
    x, y = ((np.arange(n) + 0.5) / n - 0.5 for n in (width, height))
    return np.exp(-(x**2 + y[:, None] ** 2) / (2 * relative_sigma**2))[..., None]


def _swap(image: np.ndarray, boxes: np.ndarray, share: float, gaussian: bool) -> list[bool]:
    """Blend two regions into each other in place. For each, whether the other now prevails."""
    regions = [image[y0:y1, x0:x1] for x0, y0, x1, y1 in boxes]
    incoming = [cv2.resize(other, own.shape[1::-1]) for own, other in (regions, regions[::-1])]
    replaced = []
    for region, pixels in zip(regions, incoming, strict=True):
        height, width = region.shape[:2]
        mask = gaussian_mask(width, height, len(image)) if gaussian else np.array(share)
        region[:] = np.rint(mask * pixels + (1 - mask) * region)
        replaced.append(bool(mask.mean() > 0.5))
    return replaced


def _covers_little(boxes: np.ndarray) -> np.ndarray:
    """`[K]`: whether a box covers little of every other, so that repainting it spoils none."""
    near = np.maximum(boxes[:, None, :2], boxes[:, :2])
    far = np.minimum(boxes[:, None, 2:], boxes[:, 2:])
    cover = (far - near).clip(min=0).prod(2) / (boxes[:, 2:] - boxes[:, :2]).prod(1)
    np.fill_diagonal(cover, 0)
    return (cover < _MAX_COVER).all(1)
