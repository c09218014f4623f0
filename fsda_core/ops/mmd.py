from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._common import as_points, full_precision, is_readable, squared_distances
from ._padding import centered, pack, real_rows
from .native import is_native

_MIN_MEAN_DISTANCE = 1e-12  # identical points would give a bandwidth of zero

# Returns the value with its gradients, which share most of the work, so backward only scales them.
# A positive `min_unit` makes the bandwidths multiples of the mean squared distance, or of itself.
torch.library.define(
    "fsda::mmd",
    "(Tensor x, Tensor y, Tensor? x_used, Tensor? y_used, Tensor bandwidths, float min_unit, "
    "bool for_x, bool for_y) -> (Tensor, Tensor, Tensor)",
)


def mmd(
    x: Tensor,
    y: Tensor,
    bandwidths: Sequence[float] | Tensor | None = None,
    x_mask: Tensor | None = None,
    y_mask: Tensor | None = None,
) -> Tensor:
    """
    The biased estimate of squared maximum mean discrepancy. Differentiable in both sets.

    The kernel is the sum over bandwidths b of exp(-|u - v|^2 / b).

    Args:
        x, y: `[n,d]` and `[m,d]`. If either is empty, the result and its gradient are zero.
        bandwidths: by default 1/4, 1/2, 1, 2 and 4 times the mean squared distance between
            distinct points of both sets pooled. No gradient flows through them.
        x_mask, y_mask: `[n]` and `[m]` bools on the sets' device. Only these rows count.

    Returns:
        A scalar, in at least float32.
    """
    native = is_native(x.device)
    x = as_points(x, "x")
    y = as_points(y, "y", x.shape[1])
    if x.dtype != y.dtype:
        x, y = x.double(), y.double()
    widths = _falling(bandwidths, x)
    min_unit = _MIN_MEAN_DISTANCE if bandwidths is None else 0.0
    (x, x_used, _), (y, y_used, _) = pack(x, x_mask, "x_mask"), pack(y, y_mask, "y_mask")
    if len(x) == 0 or len(y) == 0:
        return x[:0].sum() + y[:0].sum()
    if native:
        wanted = [points.requires_grad and torch.is_grad_enabled() for points in (x, y)]
        y = y.view_as(y) if y is x else y  # torch.compile refuses one tensor as two inputs
        value = _Mmd.apply(x, y, x_used, y_used, widths, min_unit, *wanted)
    else:
        value = _mmd(x, y, x_used, y_used, widths, min_unit)
    for used in (x_used, y_used):
        value = value if used is None else torch.where(used[0] > 0, value, 0)
    return value


def _falling(bandwidths: Sequence[float] | Tensor | None, x: Tensor) -> Tensor:
    """In that order the CPU kernel gets each term by squaring the one before."""
    if bandwidths is None:
        return torch.logspace(2, -2, 5, base=2, dtype=x.dtype, device=x.device)
    if isinstance(bandwidths, Tensor):
        widths = bandwidths.detach().flatten().to(x.dtype)
        known = widths.tolist() if is_readable(widths) else [1] * len(widths)
    else:
        known = [float(width) for width in bandwidths]
    if not known or not all(width > 0 for width in known):
        raise ValueError(f"bandwidths must be positive, not {known}")
    if not isinstance(bandwidths, Tensor):  # filled in, as a CUDA graph cannot copy from Python
        widths = torch.stack([x.new_full((), width) for width in known])
    return widths.sort(descending=True).values.to(x.device, non_blocking=widths.is_cpu)


def _mmd(
    x: Tensor,
    y: Tensor,
    x_used: Tensor | None,
    y_used: Tensor | None,
    bandwidths: Tensor,
    min_unit: float,
) -> Tensor:
    """The reference."""
    with full_precision(x):
        in_x, in_y = real_rows(x, x_used).double(), real_rows(y, y_used).double()
        real = torch.cat([in_x, in_y]).to(x.dtype)
        points, _ = centered(torch.cat([x, y]), real)
        if min_unit:
            mean_distance = 2 * points.detach().square().sum() / (real.sum() - 1)
            bandwidths = bandwidths * mean_distance.clamp(min=min_unit)
        itself = torch.eye(len(points), dtype=torch.bool, device=points.device)
        distances = squared_distances(points, points).masked_fill(itself, 0)
        kernel = (distances / -bandwidths[:, None, None]).exp().sum(0)
        # In float64, as the terms nearly cancel when the sets are alike.
        weights = torch.cat([in_x / in_x.sum(), -in_y / in_y.sum()])
        return (weights @ kernel.double() @ weights).to(x.dtype)


@torch.library.register_fake("fsda::mmd")
def _(x: Tensor, y: Tensor, *others: Any) -> tuple:
    gradients = (
        x.new_empty(points.shape[0] if wanted else 0, x.shape[1])
        for points, wanted in zip((x, y), others[-2:], strict=True)
    )
    return x.new_empty(()), *gradients


class _Mmd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, *others: Any) -> Tensor:
        value, *gradients = torch.ops.fsda.mmd.default(x, y, *others)
        ctx.save_for_backward(*gradients)
        ctx.wanted = others[-2:]
        return value

    @staticmethod
    def backward(ctx: Any, factor: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("mmd's kernel has no second derivative. Set FSDA_OPS=reference.")
        pairs = zip(ctx.saved_tensors, ctx.wanted, strict=True)
        return *[factor * gradient if wanted else None for gradient, wanted in pairs], *[None] * 6
