from collections.abc import Callable

import numpy as np

from fsda_core.data import Domain, Sample, transforms
from fsda_core.data.batches import Augmentation
from fsda_core.data.pool import ImagePool


class TiledAugmentation:
    """
    A detector's own recipe, on grids of up to `max_tiles` by `max_tiles` images. A generator draws
    its objects large and alone; a grid shows them at the sizes and in the numbers of a scene.
    """

    def __init__(
        self, pool: ImagePool, max_tiles: int, build_recipe: Callable[[ImagePool], Augmentation]
    ) -> None:
        self.pool = _TiledPool(pool, max_tiles)
        self.recipe = build_recipe(self.pool)

    def __call__(self, first: Sample, domain: Domain, rng: np.random.Generator) -> Sample:
        return self.recipe(self.pool.grid_around(first, domain, rng), domain, rng)


class _TiledPool(ImagePool):
    """For a recipe that draws further images, as YOLO's mosaic does."""

    def __init__(self, pool: ImagePool, max_tiles: int) -> None:
        super().__init__(pool.records, pool.long_side, cache_bytes=0)
        self.singles, self.max_tiles = pool, max_tiles

    def draw(self, domain: Domain, rng: np.random.Generator) -> Sample:
        return self.grid_around(self.singles.draw(domain, rng), domain, rng)

    def grid_around(self, first: Sample, domain: Domain, rng: np.random.Generator) -> Sample:
        columns = int(rng.integers(self.max_tiles)) + 1
        others = [self.singles.draw(domain, rng) for _ in range(columns**2 - 1)]
        return transforms.grid([first, *others], columns)
