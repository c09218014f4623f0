"""CenterNet's targets and losses. Everything is in cells of the head's grid."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .head import Prediction

_OVERLAP = 0.7


class Targets(NamedTuple):
    """One image's or, stacked, a batch's."""

    heat: Tensor  # [C,G,G]: a Gaussian around each centre, which is exactly 1
    offset: Tensor  # [2,G,G]
    size: Tensor  # [2,G,G]
    weight: Tensor  # [G,G] of a cell in regression. An object's cells sum to 1


def gaussian_radius(sizes: Tensor) -> Tensor:
    """CenterNet's. Its roots are known to be misderived, but the loss was tuned with them."""
    whole = sizes.ceil()
    reach = _OVERLAP * whole.sum(-1)
    return ((reach**2 + 4 * _OVERLAP * (1 - _OVERLAP) * whole.prod(-1)).sqrt() - reach).floor()


def build_targets(boxes: Tensor, classes: Tensor, num_classes: int, grid: int) -> Targets:
    """
    `boxes` are `[K,4]` centres and sizes. CenterNet regresses at the peak alone. With ten images
    the predicted peak is often a cell off, so the cells around it learn the same box.
    """
    line = torch.arange(grid)
    cells = torch.stack(torch.meshgrid(line, line, indexing="xy"))
    heat, (offset, size) = torch.zeros(num_classes, grid, grid), torch.zeros(2, 2, grid, grid)
    weight, nearest = torch.zeros(2, grid, grid)
    for box, category in zip(boxes, classes, strict=True):
        centre, radius = box[:2, None, None], gaussian_radius(box[2:])
        steps = cells - centre.floor().clamp(max=grid - 1)
        bump = (-steps.square().sum(0) / (2 * ((2 * radius + 1) / 6) ** 2)).exp()
        bump *= steps.abs().amax(0) <= radius
        heat[category] = heat[category].maximum(bump)
        own = bump > nearest
        offset, size = (centre - cells).where(own, offset), box[2:, None, None].where(own, size)
        weight, nearest = (bump / bump.sum()).where(own, weight), nearest.maximum(bump)
    return Targets(heat, offset, size, weight)


def head_losses(prediction: Prediction, targets: Targets) -> dict[str, Tensor]:
    """Eq. 6 and 7."""
    logits, peaks = prediction.heat, targets.heat == 1
    at_peaks = (-logits).sigmoid().square() * F.logsigmoid(logits)
    elsewhere = (1 - targets.heat) ** 4 * logits.sigmoid().square() * F.logsigmoid(-logits)
    count = peaks.sum().clamp(min=1)

    def regression(predicted: Tensor, wanted: Tensor) -> Tensor:
        return ((predicted - wanted).abs().mean(1) * targets.weight).sum() / count

    return {
        "loss_heat": -at_peaks.where(peaks, elsewhere).sum() / count,
        "loss_offset": regression(prediction.offset, targets.offset),
        "loss_size": regression(prediction.size, targets.size),
    }
