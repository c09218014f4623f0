"""Shapes: N images of K padded boxes, A anchors, and 3 cells for each box and anchor."""

from typing import NamedTuple

import torch
from torch import Tensor

from .anchors import anchor_matches


class Matches(NamedTuple):
    """The slots of one level that each box could have. Several boxes can share one."""

    slots: Tensor  # [N,A,3,K]: indices into an image's A x H x W
    cells: Tensor  # [2,N,1,3,K]: column, row
    counts: Tensor  # [N,A,3,K]: how often the box is matched there; mostly 0 or 1


def assign(
    centres: Tensor, sizes: Tensor, anchors: Tensor, stride: int, grid: tuple[int, int]
) -> Matches:
    """
    Match each box with every anchor of about its size, at its centre's cell and at the nearer
    neighbour on each axis.

    Args:
        centres, sizes: `[2,N,K]`, x and y in pixels. Padding has no size, and matches nothing.
        anchors: `[A,2]` in pixels.
        grid: the level's height and width in cells.
    """
    height, width = grid
    extent = torch.stack([centres.new_full((1, 1), width), centres.new_full((1, 1), height)])
    centres = centres / stride
    back, forth = ((x % 1 < 0.5) & (x > 1) for x in (centres, extent - centres))
    own = centres.floor().clamp(min=0).minimum(extent - 1)
    # For a centre on a cell's edge, YOLOv5's step forward of half a cell ends in its own again.
    on_edge = centres == own
    again, forth = forth & on_edge, forth & ~on_edge
    x, y = own
    next_x, next_y = own + forth.float() - back.float()
    cells = torch.stack([torch.stack([x, next_x, x], 1), torch.stack([y, y, next_y], 1)])[
        :, :, None
    ]
    counts = torch.stack([1 + again.sum(0), *(back | forth)], dim=1)[:, None]
    fits = anchor_matches(sizes.flatten(1).T, anchors).unflatten(1, x.shape).transpose(0, 1)
    first = torch.arange(len(anchors), device=anchors.device)[:, None, None] * height * width
    return Matches(first + (cells[1] * width + cells[0]).long(), cells, counts * fits[:, :, None])
