"""The parts that the detectors' recipes share."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from .collage import Collage, Dice


def flipped(collage: Collage, direction: str, dice: Dice) -> Collage:
    """Half of the images. `direction` is `INPUT.RANDOM_FLIP`."""
    axes = torch.tensor([direction == "horizontal", direction == "vertical"])
    mirrored = dice.chance(0.5, len(collage), 1) & axes
    return collage.placed(1 - 2 * mirrored, collage.sizes * mirrored, collage.sizes)


def recoloured(
    collage: Collage, hue: Tensor, saturation: Tensor, gain: Tensor, lift: Tensor | None = None
) -> Collage:
    """
    Add `lift` to each image's values, turn its hue by so many degrees, and multiply its saturation
    and its values. All are `[N]`.

    Colours turn and spread around the axis of the greys, not in HSV, so that it is one affine map.
    """
    grey = torch.full((3, 3), 1 / 3)
    quarter_turn = torch.tensor([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
    angle, saturation, gain = (x[:, None, None] for x in (hue.deg2rad(), saturation, gain))
    turn = angle.cos() * (torch.eye(3) - grey) + angle.sin() * quarter_turn
    shift = torch.zeros(len(collage)) if lift is None else lift
    colours = torch.cat([grey + saturation * turn, shift[:, None, None].expand(-1, 3, 1)], dim=2)
    return replace(collage, colours=gain * colours)
