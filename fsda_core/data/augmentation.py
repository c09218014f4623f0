"""The parts that the detectors' recipes share."""

import math

import torch
from torch import Tensor

from .collage import Collage, Dice


def flipped(collage: Collage, direction: str, dice: Dice) -> Collage:
    """Half of the images. `direction` is `INPUT.RANDOM_FLIP`."""
    axes = torch.tensor([direction == "horizontal", direction == "vertical"])
    mirrored = dice.chance(0.5, len(collage), 1) & axes
    return collage.placed(1 - 2 * mirrored, collage.sizes * mirrored, collage.sizes)


def hue_turns(degrees: Tensor) -> Tensor:
    """`[N]` -> `[N,3,3]` rotations around the axis of the greys, which is near to HSV's hue."""
    grey, angle = torch.full((3, 3), 1 / 3), degrees.deg2rad()[:, None, None]
    quarter_turn = torch.tensor([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
    return grey + angle.cos() * (torch.eye(3) - grey) + angle.sin() * quarter_turn
