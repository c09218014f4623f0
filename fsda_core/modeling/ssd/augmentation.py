from dataclasses import replace

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ...data.augmentation import flipped, hue_turns
from ...data.collage import Collage, Colours, Dice, Draw, Kind, area, centres, clipped, sides

_MEAN_COLOUR = (123, 117, 104)
# A crop's least IoU with one of the boxes. -1: no crop.
_CROP_OVERLAPS = (-1.0, 0.0, 0.1, 0.3, 0.7, 0.9)
_CROP_TRIES = 50
# Of brightness in levels, of contrast and saturation as gains, and of hue in degrees.
_DISTORTIONS = (32, 0.5, 0.5, 18)


class SSDAugmentation:
    """SSD's recipe: colour, zoom-out, crop, squeeze to a square of `side`, flip."""

    def __init__(self, cfg: CfgNode, side: int) -> None:
        self.side = torch.tensor(side)
        self.distort_colours = cfg.INPUT.SSD.DISTORT_COLOURS
        self.shuffle_channels = cfg.INPUT.SSD.SHUFFLE_CHANNELS
        self.max_zoom_out = cfg.INPUT.SSD.MAX_ZOOM_OUT
        self.flip = cfg.INPUT.RANDOM_FLIP

    def __call__(self, first: Collage, draw: Draw, dice: Dice) -> Collage:
        count, labels = len(first), first.labels
        zoom = 1 + dice.chance(0.5, count, 1) * dice.uniform(0, self.max_zoom_out - 1, count, 1)
        corner = -dice.uniform(0, 1, count, 2) * (zoom - 1) * first.sizes
        canvas = torch.cat([corner, corner + zoom * first.sizes], dim=1)
        window = _choose_crop(canvas, labels.visible, labels.objects(), dice)
        kept = _centres_inside(labels.visible, window[:, None]) | (labels.kinds >= Kind.IGNORED)
        scale = self.side / sides(window)
        images = replace(first, labels=labels.only(kept), fill=_MEAN_COLOUR)
        images = flipped(images.placed(scale, -window[:, :2] * scale, self.side), self.flip, dice)
        return replace(images, colours=self._colours(count, dice) if self.distort_colours else None)

    def _colours(self, count: int, dice: Dice) -> Colours:
        amounts = dice.uniform(-1, 1, count, 4) * dice.chance(0.5, count, 4)
        brightness, contrast, saturation, hue = (amounts * torch.tensor(_DISTORTIONS)).T
        shuffled = dice.chance(0.5 * self.shuffle_channels, count, 1)
        order = (dice.uniform(0, 1, count, 3) * shuffled).argsort(dim=1, stable=True)
        gain, matrix = 1 + contrast, hue_turns(hue).take_along_dim(order[..., None], dim=1)
        return Colours(
            gain[:, None, None] * matrix, gain * brightness, 1 + saturation, torch.ones(count)
        )


def _choose_crop(canvas: Tensor, boxes: Tensor, objects: Tensor, dice: Dice) -> Tensor:
    """`[N,4]`. Each image draws among no crop and the overlaps that one of its tries reaches."""
    count, extent = len(canvas), sides(canvas)[:, None]
    sizes = extent * dice.uniform(0.3, 1, count, _CROP_TRIES, 2)
    corners = canvas[:, None, :2] + dice.uniform(0, 1, count, _CROP_TRIES, 2) * (extent - sizes)
    crops = torch.cat([corners, corners + sizes], dim=2)
    boxes, windows = boxes[:, None], crops[:, :, None]
    shared = area(clipped(boxes, windows))
    overlaps = shared / (area(windows) + area(boxes) - shared)
    best = overlaps.where(objects[:, None] & _centres_inside(boxes, windows), -1).amax(2)
    best = best.where(sizes.amax(2) <= 2 * sizes.amin(2), -1)
    wanted = torch.tensor(_CROP_OVERLAPS)
    wanted = wanted[dice.one_of(wanted <= best.amax(1, keepdim=True))][:, None]
    return canvas.where(wanted < 0, crops[torch.arange(count), dice.one_of(best >= wanted)])


def _centres_inside(boxes: Tensor, windows: Tensor) -> Tensor:
    (x, y), (x0, y0, x1, y1) = centres(boxes).unbind(-1), windows.unbind(-1)
    return (x > x0) & (x < x1) & (y > y0) & (y < y1)
