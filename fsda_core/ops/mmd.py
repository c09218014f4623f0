from collections.abc import Sequence

import torch
from torch import Tensor

from ._common import as_points, check_implementation, full_precision, squared_distances

_BANDWIDTH_FACTORS = (0.25, 0.5, 1.0, 2.0, 4.0)
_MIN_MEAN_DISTANCE = 1e-12  # identical points would give a bandwidth of zero


def mmd(x: Tensor, y: Tensor, bandwidths: Sequence[float] | Tensor | None = None) -> Tensor:
    """
    The biased estimate of squared maximum mean discrepancy. Differentiable in both sets.

    The kernel is the sum over bandwidths b of exp(-|u - v|^2 / b).

    Args:
        x, y: `[n,d]` and `[m,d]`. If either is empty, the result and its gradient are zero.
        bandwidths: by default 1/4, 1/2, 1, 2 and 4 times the mean squared distance between
            distinct points of both sets pooled. No gradient flows through them.

    Returns:
        A scalar, in at least float32.
    """
    check_implementation()
    x = as_points(x, "x")
    y = as_points(y, "y", x.shape[1])
    points = torch.cat([x, y])
    if bandwidths is not None:
        bandwidths = torch.as_tensor(bandwidths, dtype=points.dtype).detach().flatten()
        if len(bandwidths) == 0 or not (bandwidths > 0).all():
            raise ValueError(f"bandwidths must be positive, not {bandwidths.tolist()}")
    if len(x) == 0 or len(y) == 0:
        return points[:0].sum()

    with full_precision(points):
        points = points - points.detach().mean(0)
        if bandwidths is None:
            mean_distance = 2 * points.detach().square().sum() / (len(points) - 1)
            factors = points.new_tensor(_BANDWIDTH_FACTORS)
            bandwidths = factors * mean_distance.clamp(min=_MIN_MEAN_DISTANCE)
        itself = torch.eye(len(points), dtype=torch.bool, device=points.device)
        distances = squared_distances(points, points).masked_fill(itself, 0)
        kernel = (distances / -bandwidths.to(points.device)[:, None, None]).exp().sum(0)
        # The three terms nearly cancel when the sets are alike.
        n = len(x)
        within_x, within_y, between = (
            block.mean(dtype=torch.float64)
            for block in (kernel[:n, :n], kernel[n:, n:], kernel[:n, n:])
        )
        return (within_x + within_y - 2 * between).to(points.dtype)
