import math
from dataclasses import replace

import torch
from detectron2.config import CfgNode

from ...data.augmentation import flipped, hue_turns
from ...data.collage import Collage, Colours, Dice, Draw


class YoloAugmentation:
    """YOLOv5's recipe: mosaic, zoom and shift, mixup, colour, flip. Gives squares of `side`."""

    def __init__(self, cfg: CfgNode, side: int) -> None:
        self.side = torch.tensor(side)
        self.mosaic_prob = cfg.INPUT.MOSAIC_PROB
        self.mixup_prob = cfg.INPUT.MIXUP_PROB
        self.mixup_max_boxes = cfg.INPUT.MIXUP_MAX_BOXES or math.inf
        self.scale_jitter = cfg.INPUT.SCALE_JITTER
        self.shift_jitter = cfg.INPUT.SHIFT_JITTER
        self.hsv_jitter = torch.tensor(cfg.INPUT.HSV_JITTER)
        self.flip = cfg.INPUT.RANDOM_FLIP

    def __call__(self, first: Collage, draw: Draw, dice: Dice) -> Collage:
        count, images = len(first), self._square(first, draw, dice)
        if self.mixup_prob:
            sparse = images.labels.objects().sum(1) <= self.mixup_max_boxes
            others = self._square(replace(draw(first.domains), domains=first.domains), draw, dice)
            others = others.only(dice.chance(self.mixup_prob, count) & sparse)
            images = images.under(others, dice.near_half(count))
        hue, saturation, value = (dice.uniform(-1, 1, count, 3) * self.hsv_jitter).T
        # A gain on the hue turns the middle of its range by this many degrees.
        colours = Colours(hue_turns(180 * hue), torch.zeros(count), 1 + saturation, 1 + value)
        return flipped(replace(images, colours=colours), self.flip, dice)

    def _square(self, first: Collage, draw: Draw, dice: Dice) -> Collage:
        """A mosaic around `first` or that alone, zoomed and shifted."""
        count, side, one = len(first), self.side, torch.ones(1)
        in_mosaic = dice.chance(self.mosaic_prob, count, 1)
        # Four images meet at a point of a canvas of twice the side, each with one of its corners.
        meeting = side * dice.uniform(0.5, 1.5, count, 2)
        order = dice.uniform(0, 1, count, 4).argsort(1)
        corners = torch.stack([order % 2, order // 2], dim=2)
        own = torch.where(in_mosaic, meeting - corners[:, 0] * first.sizes, side - first.sizes / 2)
        canvas = first.placed(one, own, 2 * side)
        if self.mosaic_prob:
            others = draw(first.domains.repeat_interleave(3))
            offsets = meeting.repeat_interleave(3, 0) - corners[:, 1:].flatten(0, 1) * others.sizes
            others = others.placed(one, offsets, 2 * side).only(in_mosaic.repeat_interleave(3))
            canvas = canvas.joined(others)
        scale = 1 + dice.uniform(-1, 1, count, 1) * self.scale_jitter
        shift = dice.uniform(-1, 1, count, 2) * self.shift_jitter
        return canvas.placed(scale, side * (0.5 + shift - scale), side)
