import math

import numpy as np
from detectron2.config import CfgNode

from ...data import transforms
from ...data.pool import ImagePool
from ...data.sample import Domain, Sample


class YoloAugmentation:
    """YOLOv5's recipe: mosaic, zoom and shift, mixup, colour, flip. Gives square images."""

    def __init__(self, cfg: CfgNode, pool: ImagePool) -> None:
        self.pool = pool
        self.size = pool.long_side
        self.mosaic_prob = cfg.INPUT.MOSAIC_PROB
        self.mixup_prob = cfg.INPUT.MIXUP_PROB
        self.mixup_max_boxes = cfg.INPUT.MIXUP_MAX_BOXES or math.inf
        self.scale_jitter = cfg.INPUT.SCALE_JITTER
        self.shift_jitter = cfg.INPUT.SHIFT_JITTER
        self.hsv_jitter = cfg.INPUT.HSV_JITTER
        self.flip = cfg.INPUT.RANDOM_FLIP

    def __call__(self, first: Sample, domain: Domain, rng: np.random.Generator) -> Sample:
        """Build a training image around `first`, an image of `domain`."""
        sample = self._scene(first, domain, rng)
        if rng.random() < self.mixup_prob and len(sample.boxes) <= self.mixup_max_boxes:
            other = self._scene(self.draw_companion(domain, rng), domain, rng)
            sample = transforms.mixup(sample, other, weight=rng.beta(8, 8))
        sample = transforms.scale_hsv(sample, 1 + rng.uniform(-1, 1, 3) * self.hsv_jitter)
        if self.flip != "none" and rng.random() < 0.5:
            sample = transforms.flip(sample, horizontal=self.flip == "horizontal")
        return sample

    def draw_companion(self, domain: Domain, rng: np.random.Generator) -> Sample:
        """A further image to combine with one of `domain`."""
        return self.pool.draw(domain, rng)

    def mosaic(self, first: Sample, domain: Domain, rng: np.random.Generator) -> Sample:
        tiles = [first, *(self.draw_companion(domain, rng) for _ in range(3))]
        x, y = rng.integers(self.size // 2, 3 * self.size // 2, size=2, endpoint=True)
        return transforms.mosaic([tiles[i] for i in rng.permutation(4)], 2 * self.size, (x, y))

    def _scene(self, first: Sample, domain: Domain, rng: np.random.Generator) -> Sample:
        canvas = self.mosaic(first, domain, rng) if rng.random() < self.mosaic_prob else first
        scale = 1 + rng.uniform(-1, 1) * self.scale_jitter
        shift = rng.uniform(-1, 1, 2) * self.shift_jitter * self.size
        return transforms.zoom_and_shift(canvas, self.size, scale, shift)
