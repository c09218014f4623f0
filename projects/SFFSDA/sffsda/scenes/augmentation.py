from collections.abc import Callable
from dataclasses import replace

import numpy as np
from detectron2.config import CfgNode

from fsda_core.data import Domain, Sample, transforms
from fsda_core.data.batches import Augmentation
from fsda_core.data.pool import ImagePool

from .composition import SceneComposer


class SceneAugmentation:
    """
    A detector's own recipe, on scenes. A generator draws its objects large and alone; a scene
    shows them at the sizes and in the numbers that the detector will meet. It is a composed target
    image or a grid of generated ones.
    """

    def __init__(
        self,
        cfg: CfgNode,
        pool: ImagePool,
        composer: SceneComposer | None,
        build_recipe: Callable[[ImagePool], Augmentation],
    ) -> None:
        self.pool = _ScenePool(cfg, pool, composer)
        self.recipe = build_recipe(self.pool)

    def __call__(self, first: Sample, domain: Domain, rng: np.random.Generator) -> Sample:
        return self.recipe(self.pool.scene_around(first, domain, rng), domain, rng)


class _ScenePool(ImagePool):
    """For a recipe that draws further images, as YOLO's mosaic does."""

    def __init__(self, cfg: CfgNode, pool: ImagePool, composer: SceneComposer | None) -> None:
        super().__init__(pool.records, pool.long_side, cache_bytes=0)
        self.singles, self.composer = pool, composer
        self.max_tiles, self.share = cfg.SFFSDA.MAX_TILES, cfg.SFFSDA.SCENES.SHARE

    def draw(self, domain: Domain, rng: np.random.Generator) -> Sample:
        return self.scene_around(self.singles.draw(domain, rng), domain, rng)

    def scene_around(self, first: Sample, domain: Domain, rng: np.random.Generator) -> Sample:
        if self.composer and domain == Domain.TARGET and rng.random() < self.share:
            return self.composer(rng)
        columns = int(rng.integers(self.max_tiles)) + 1
        others = [self.singles.draw(domain, rng) for _ in range(columns**2 - 1)]
        grid = transforms.grid([first, *others], columns)
        # Beside composed scenes an open area is open to every class, and would teach no background.
        return replace(grid, open_areas=np.empty((0, 4))) if self.composer else grid
