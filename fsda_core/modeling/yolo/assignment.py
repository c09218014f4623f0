from typing import NamedTuple

import torch
from torch import Tensor

from .anchors import anchor_matches

# A box's own cell, then its left, upper, right and lower neighbours.
_NEIGHBOURS = ((0, 0), (-1, 0), (0, -1), (1, 0), (0, 1))


class Matches(NamedTuple):
    """M pairs of a box and a slot on one level. A slot can occur in several."""

    box: Tensor  # [M], an index into the boxes
    anchor: Tensor  # [M]
    cell: Tensor  # [M,2]: column, row


def assign(boxes: Tensor, anchors: Tensor, stride: int, grid: tuple[int, int]) -> Matches:
    """
    Match each box with every anchor of about its size, at its centre's cell and at the nearer
    neighbour on each axis.

    Args:
        boxes: `[K,4]`: centre x, centre y, width, height in pixels.
        anchors: `[A,2]` in pixels.
        grid: the level's height and width in cells.
    """
    extent = boxes.new_tensor(grid[::-1])
    centres = boxes[:, :2] / stride
    # Distances from the left, top, right and bottom of the grid, [4,K].
    margins = torch.cat([centres, extent - centres], dim=1).T
    near = (margins % 1 < 0.5) & (margins > 1)
    takes_cell = torch.cat([torch.ones_like(near[:1]), near])
    takes_slot = takes_cell[:, None] & anchor_matches(boxes[:, 2:], anchors)
    neighbour, anchor, box = takes_slot.nonzero(as_tuple=True)
    cell = (centres[box] + 0.5 * boxes.new_tensor(_NEIGHBOURS)[neighbour]).floor()
    return Matches(box, anchor, cell.clamp(min=0).minimum(extent - 1).long())
