"""
Masked rows. The selected ones move to the front, in order, so that a kernel needs only their
number. That stays on the device, and no shape depends on it.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Packed(NamedTuple):
    points: Tensor  # [n,d]: the selected rows, then zeros
    used: Tensor | None  # [1]: how many were selected, or None without a mask
    places: Tensor | None  # [n]: where each row went, counted from 1; 0 if it was not selected


def pack(x: Tensor, mask: Tensor | None, name: str) -> Packed:
    if mask is not None and (mask.shape, mask.dtype) != (x.shape[:1], torch.bool):
        raise ValueError(f"{name} must be {len(x)} bools, not {list(mask.shape)} of {mask.dtype}")
    if mask is None or len(x) == 0:
        return Packed(x, None, None)
    counts = mask.cumsum(0)
    places = counts * mask
    rows = x.new_zeros(len(x) + 1, x.shape[1]).index_copy_(0, places, x)
    return Packed(rows[1:], counts[-1:], places)


def real_rows(points: Tensor, used: Tensor | None) -> Tensor:
    """`[n]` of ones, then zeros. As in the kernels, the first row always counts."""
    if used is None:
        return points.new_ones(len(points))
    return (torch.arange(len(points), device=points.device) < used.clamp(min=1)).to(points.dtype)


def centered(points: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
    """The real points less their mean, with zeros for the others; and that mean."""
    origin = points.detach().sum(0) / real.sum()
    return (points - origin) * real[:, None], origin
