from dataclasses import replace

import torch
from detectron2.config import CfgNode

from fsda_core.data import Domain
from fsda_core.data.collage import Augmentation, Collage, Dice, Draw

from .composition import SceneComposer


class SceneAugmentation:
    """
    A detector's own recipe, on scenes. A generator draws its objects large and alone; a scene
    shows them at the sizes and in the numbers that the detector will meet. It is a composed target
    image or a grid of generated ones.
    """

    def __init__(self, cfg: CfgNode, composer: SceneComposer | None, recipe: Augmentation) -> None:
        self.composer, self.recipe = composer, recipe
        self.max_tiles, self.share = cfg.SFFSDA.MAX_TILES, cfg.SFFSDA.SCENES.SHARE

    def __call__(self, first: Collage, draw: Draw, dice: Dice) -> Collage:
        def scenes_around(singles: Collage) -> Collage:
            grids = self._grids(singles, draw, dice)
            if self.composer is None:
                return grids
            chosen = (singles.domains == Domain.TARGET) & dice.chance(self.share, len(singles))
            composed = self.composer(len(singles), dice)
            scenes = grids.only(~chosen).under(composed.only(chosen), torch.ones(len(singles)))
            return replace(scenes, sizes=composed.sizes.where(chosen[:, None], grids.sizes))

        return self.recipe(scenes_around(first), lambda domains: scenes_around(draw(domains)), dice)

    def _grids(self, first: Collage, draw: Draw, dice: Dice) -> Collage:
        """Squares of up to `max_tiles` images a side, shrunk to fill the size of the first."""
        if not (further := self.max_tiles**2 - 1):
            return first
        columns = 1 + dice.below(self.max_tiles, len(first), 1)
        grids = first.placed(1 / columns, torch.zeros(1), first.sizes)
        others, cells = draw(first.domains.repeat_interleave(further)), torch.arange(further) + 1
        corners = torch.stack([cells % columns, cells // columns], dim=2).flatten(0, 1)
        sizes, cell = (
            x.repeat_interleave(further, 0) for x in (first.sizes, first.sizes / columns)
        )
        # A cell past the last row lies outside the canvas.
        return grids.joined(others.placed(cell / others.sizes, corners * cell, sizes))
