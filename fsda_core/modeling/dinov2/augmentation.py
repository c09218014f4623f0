from dataclasses import replace

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ...data.augmentation import flipped, hue_turns
from ...data.collage import Collage, Colours, Dice, Draw, Kind, area, centres, sides

_SHARE_WITH_AN_OBJECT = 0.8
_STRETCH = 0.1
_LEAST_VISIBLE_SHARE = 0.25
_GREY_PROB = 0.15


class PaneAugmentation:
    """
    Squares of `side`, each of one pane or of four. A pane shows a part of an image, mostly around
    one of its objects. A transformer's cost is its pixels, so few go on padding or bare background.
    """

    def __init__(self, cfg: CfgNode, side: int) -> None:
        self.side = side
        self.mosaic_prob = cfg.INPUT.MOSAIC_PROB
        self.scale_jitter = cfg.INPUT.SCALE_JITTER
        self.hsv_jitter = torch.tensor(cfg.INPUT.HSV_JITTER)
        self.flip = cfg.INPUT.RANDOM_FLIP

    def __call__(self, first: Collage, draw: Draw, dice: Dice) -> Collage:
        count, side = len(first), self.side
        divided = dice.chance(self.mosaic_prob, count)
        meeting = (side * dice.uniform(0.3, 0.7, count, 2)).round().where(divided[:, None], side)
        images = self._in_panes(first, torch.zeros(count, 2), meeting, dice)
        if self.mosaic_prob:
            beyond = torch.tensor([[1, 0], [0, 1], [1, 1]]).repeat(count, 1)
            meeting = meeting.repeat_interleave(3, 0)
            sizes = torch.where(beyond > 0, side - meeting, meeting)
            others = draw(first.domains.repeat_interleave(3))
            others = self._in_panes(others, beyond * meeting, sizes.clamp(min=1), dice)
            images = images.joined(others.only(divided.repeat_interleave(3)))
        labels = images.labels
        remnants = area(labels.visible) < _LEAST_VISIBLE_SHARE * area(labels.outline)
        kinds = labels.kinds.masked_fill(remnants & (labels.kinds < Kind.IGNORED), Kind.IGNORED)
        colours = self._colours(count, dice)
        return flipped(
            replace(images, labels=labels._replace(kinds=kinds), colours=colours), self.flip, dice
        )

    def _in_panes(self, images: Collage, corners: Tensor, sizes: Tensor, dice: Dice) -> Collage:
        """Zoomed, and cut to panes of `[N,2]` sizes, which lie at `corners` of the square."""
        count, objects = len(images), images.labels.objects()
        # The rarer a class is in an image, the likelier each of its objects is chosen.
        classes = images.labels.classes
        peers = ((classes[:, :, None] == classes[:, None]) & objects[:, None]).sum(2).clamp(min=1)
        chosen = (objects * dice.uniform(1e-6, 1, *objects.shape) ** peers.sqrt()).argmax(1)
        box = images.labels.visible[torch.arange(count), chosen]
        aimed = objects.any(1, keepdim=True) & dice.chance(_SHARE_WITH_AN_OBJECT, count, 1)

        zoom = 1 + dice.uniform(-1, 1, count, 1) * self.scale_jitter
        zoom = zoom * (1 + dice.uniform(-1, 1, count, 2) * min(_STRETCH, self.scale_jitter))
        # The object shrinks until it fits, or nearly.
        room = sizes * dice.uniform(0.7, 1.1, count, 1) / (zoom * sides(box)).clamp(min=1)
        zoom = zoom * room.amin(1, keepdim=True).clamp(max=1).where(aimed, 1)
        slack = (sizes - zoom * sides(box)).abs()
        offsets = sizes / 2 - zoom * centres(box) + slack * dice.uniform(-0.5, 0.5, count, 2)
        # Each image covers its pane as far as it can.
        spare = sizes - zoom * images.sizes
        offsets = offsets.clamp(spare.clamp(max=0), spare.clamp(min=0))
        offsets = offsets.where(aimed, spare * dice.uniform(0, 1, count, 2))
        panes = images.placed(zoom, offsets, sizes)
        return panes.placed(torch.ones(1), corners, torch.tensor(self.side))

    def _colours(self, count: int, dice: Dice) -> Colours:
        hue, saturation, value = (dice.uniform(-1, 1, count, 3) * self.hsv_jitter).T
        strength = self.hsv_jitter[2]
        contrast = 1 + strength * dice.uniform(-1, 1, count)
        gains = contrast[:, None] * (1 + strength * dice.uniform(-0.3, 0.3, count, 3))
        grey = dice.chance(_GREY_PROB, count) & (self.hsv_jitter[1] > 0)
        return Colours(
            gains[..., None] * hue_turns(180 * hue),
            128 * (1 - contrast),
            (1 + saturation) * ~grey,
            1 + value,
        )
