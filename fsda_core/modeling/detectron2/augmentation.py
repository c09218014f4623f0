import torch
from detectron2.config import CfgNode

from ...data.augmentation import flipped
from ...data.collage import Collage, Dice, Draw

_SMALLEST_SCALE = 0.8  # as Detectron2's short sides of 640 to 800 are of its test size


class Detectron2Augmentation:
    """Detectron2's recipe: whole images, a little smaller than in testing or not, and a flip."""

    def __init__(self, cfg: CfgNode) -> None:
        self.short_side = 0 if cfg.INPUT.TILES.FRAME else cfg.INPUT.MIN_SIZE_TEST
        self.flip = cfg.INPUT.RANDOM_FLIP

    def __call__(self, first: Collage, draw: Draw, dice: Dice) -> Collage:
        scale = dice.uniform(_SMALLEST_SCALE, 1, len(first), 1)
        if self.short_side:
            scale *= (self.short_side / first.sizes.amin(1, keepdim=True)).clamp(max=1)
        sizes = (scale * first.sizes).round().clamp(min=1)
        return flipped(first.placed(sizes / first.sizes, torch.zeros(1), sizes), self.flip, dice)
