from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..devices import send
from ._common import as_points, full_precision, squared_distances
from .native import differentiable, is_native

# Falling, so that the CPU kernel gets each term by squaring the one before.
_BANDWIDTH_FACTORS = torch.tensor([4.0, 2.0, 1.0, 0.5, 0.25])
_MIN_MEAN_DISTANCE = 1e-12  # identical points would give a bandwidth of zero

# Returns the value with its gradients, which share most of the work, so backward only scales them.
# A positive `min_unit` makes the bandwidths multiples of the mean squared distance, or of itself.
torch.library.define(
    "fsda::mmd",
    "(Tensor x, Tensor y, Tensor bandwidths, float min_unit, bool for_x, bool for_y) "
    "-> (Tensor, Tensor, Tensor)",
)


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
    native = is_native(x.device)
    x = as_points(x, "x")
    y = as_points(y, "y", x.shape[1])
    if x.dtype != y.dtype:
        x, y = x.double(), y.double()
    if bandwidths is None:
        widths, min_unit = _BANDWIDTH_FACTORS.to(x.dtype), _MIN_MEAN_DISTANCE
    else:
        widths, min_unit = torch.as_tensor(bandwidths, dtype=x.dtype).detach().flatten(), 0.0
        if len(widths) == 0 or not (widths > 0).all():
            raise ValueError(f"bandwidths must be positive, not {widths.tolist()}")
        widths = widths.sort(descending=True).values
    if len(x) == 0 or len(y) == 0:
        return x[:0].sum() + y[:0].sum()
    widths = send(widths, x.device)
    if not native:
        return _mmd(x, y, widths, min_unit)
    wanted = (points.requires_grad and torch.is_grad_enabled() for points in (x, y))
    return _native_mmd(x, y, widths, min_unit, *wanted)[0]


def _mmd(x: Tensor, y: Tensor, bandwidths: Tensor, min_unit: float) -> Tensor:
    """The reference."""
    with full_precision(x):
        points = torch.cat([x, y])
        points = points - points.detach().mean(0)
        if min_unit:
            mean_distance = 2 * points.detach().square().sum() / (len(points) - 1)
            bandwidths = bandwidths * mean_distance.clamp(min=min_unit)
        itself = torch.eye(len(points), dtype=torch.bool, device=points.device)
        distances = squared_distances(points, points).masked_fill(itself, 0)
        kernel = (distances / -bandwidths[:, None, None]).exp().sum(0)
        # The three terms nearly cancel when the sets are alike.
        n = len(x)
        within_x, within_y, between = (
            block.mean(dtype=torch.float64)
            for block in (kernel[:n, :n], kernel[n:, n:], kernel[:n, n:])
        )
        return (within_x + within_y - 2 * between).to(points.dtype)


@torch.library.register_fake("fsda::mmd")
def _(x: Tensor, y: Tensor, bandwidths: Tensor, min_unit: float, for_x: bool, for_y: bool) -> tuple:
    gradients = (
        x.new_empty(points.shape[0] if wanted else 0, x.shape[1])
        for points, wanted in ((x, for_x), (y, for_y))
    )
    return x.new_empty(()), *gradients


def _save_gradients(ctx: Any, inputs: tuple, output: tuple[Tensor, ...]) -> None:
    ctx.wanted = inputs[-2:]
    ctx.save_for_backward(*output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _scale_gradients(ctx: Any, factor: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise RuntimeError("mmd's kernel has no second derivative. Set FSDA_OPS=reference.")
    scaled = (
        factor * gradient if wanted and factor is not None else None
        for gradient, wanted in zip(ctx.saved_tensors, ctx.wanted, strict=True)
    )
    return *scaled, None, None, None, None


_native_mmd = differentiable("mmd", _save_gradients, _scale_gradients)
