from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from detectron2.config import CfgNode

from ...data import transforms
from ...data.sample import Domain, Sample

_MEAN_COLOUR = (123, 117, 104)
# A crop's least IoU with one of the boxes. None: no crop.
_CROP_OVERLAPS = (None, 0.0, 0.1, 0.3, 0.7, 0.9)
_CROP_TRIES = 50


class SSDAugmentation:
    """SSD's recipe: colour, zoom-out, crop, squeeze to a square of `side`, flip."""

    def __init__(self, cfg: CfgNode, side: int) -> None:
        self.side = side
        self.distort_colours = cfg.INPUT.SSD.DISTORT_COLOURS
        self.shuffle_channels = cfg.INPUT.SSD.SHUFFLE_CHANNELS
        self.max_zoom_out = cfg.INPUT.SSD.MAX_ZOOM_OUT
        self.flip = cfg.INPUT.RANDOM_FLIP

    def __call__(self, first: Sample, domain: Domain, rng: np.random.Generator) -> Sample:
        # Zoom-out and crop only choose a window, so the large canvas is never made.
        size = np.array(first.image.shape[1::-1], float)
        canvas = size * (rng.uniform(1, self.max_zoom_out) if rng.random() < 0.5 else 1)
        corner = -rng.random(2) * (canvas - size)
        window = _choose_crop(np.concatenate([corner, corner + canvas]), first.boxes, rng)
        kept = _centres_inside(first.boxes, window[None])[0]
        sample = replace(
            first, boxes=first.boxes[kept], classes=first.classes[kept], domains=first.domains[kept]
        )
        recolour = partial(self._recoloured, rng=rng) if self.distort_colours else None
        sample = transforms.view(sample, window, self.side, _MEAN_COLOUR, recolour)
        if self.flip != "none" and rng.random() < 0.5:
            sample = transforms.flip(sample, horizontal=self.flip == "horizontal")
        return sample

    def _recoloured(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        amounts = rng.uniform(-1, 1, 4) * (rng.random(4) < 0.5) * (32, 0.5, 0.5, 9)
        brightness, contrast, saturation, hue = amounts  # OpenCV's hue is in half degrees
        levels = np.arange(256)
        image = cv2.LUT(image, _bytes((levels + brightness) * (1 + contrast)))
        table = np.column_stack([(levels + round(hue)) % 180, levels * (1 + saturation), levels])
        hsv = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), _bytes(table)[None])
        image = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
        shuffle = self.shuffle_channels and rng.random() < 0.5
        return cv2.transform(image, np.eye(3)[rng.permutation(3)]) if shuffle else image


def _choose_crop(canvas: np.ndarray, boxes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    extent = canvas[2:] - canvas[:2]
    while (overlap := _CROP_OVERLAPS[rng.integers(len(_CROP_OVERLAPS))]) is not None and len(boxes):
        sizes = extent * rng.uniform(0.3, 1, (_CROP_TRIES, 2))
        corners = canvas[:2] + rng.random((_CROP_TRIES, 2)) * (extent - sizes)
        crops = np.concatenate([corners, corners + sizes], axis=1)
        lows, highs = np.maximum(crops[:, None], boxes), np.minimum(crops[:, None], boxes)
        shared = (highs[..., 2:] - lows[..., :2]).clip(min=0).prod(2)
        union = sizes.prod(1, keepdims=True) + (boxes[:, 2:] - boxes[:, :2]).prod(1) - shared
        passes = ((shared >= overlap * union) & _centres_inside(boxes, crops)).any(1)
        passes &= sizes.max(1) <= 2 * sizes.min(1)
        if passes.any():
            return crops[passes.argmax()]
    return canvas


def _centres_inside(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """`[windows,boxes]`"""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return ((centres > windows[:, None, :2]) & (centres < windows[:, None, 2:])).all(2)


def _bytes(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, 255).astype(np.uint8)
