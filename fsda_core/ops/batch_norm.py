"""Batch norm and its activation in one pass. Apart, they take a quarter of a CPU's step."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from .native import suits_step_kernels

# As in csrc/cpu/step_kernels.h.
_ACTIVATIONS: dict[type[nn.Module], int] = {nn.Identity: 0, nn.ReLU: 1, nn.SiLU: 2}

# x is [rows,channels].
_INPUTS = "Tensor x, Tensor mean, Tensor variance, Tensor weight, Tensor bias, float eps, int act"
torch.library.define("fsda::moments", "(Tensor x) -> (Tensor, Tensor)")
torch.library.define("fsda::normalize", f"({_INPUTS}) -> Tensor")
torch.library.define(
    "fsda::normalize_gradients",
    f"(Tensor dy, {_INPUTS}, bool of_batch) -> (Tensor, Tensor, Tensor)",
)


def can_fuse(x: Tensor, norm: nn.BatchNorm2d) -> bool:
    return (
        suits_step_kernels(x)
        and x.numel() > x.shape[1]
        and norm.affine
        and norm.weight.dtype == torch.float32
        and norm.track_running_stats
        and norm.momentum is not None
    )


def fused_batch_norm(x: Tensor, norm: Any, activation: nn.Module) -> Tensor:
    """`activation(norm(x))`, with the update of the running statistics, if :func:`can_fuse`."""
    kind = _ACTIVATIONS.get(type(activation))
    y = _FusedBatchNorm.apply(x, norm.weight, norm.bias, norm, kind or 0)
    return activation(y) if kind is None else y


class _FusedBatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any, kind: int) -> Tensor:
        rows = _rows(x)
        mean, variance = norm.running_mean, norm.running_var
        if norm.training:
            mean, variance = torch.ops.fsda.moments.default(rows)
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * (len(rows) / (len(rows) - 1)), norm.momentum)
            norm.num_batches_tracked += 1
        ctx.save_for_backward(x, mean, variance, weight, bias)
        ctx.settings = norm.eps, kind, norm.training
        y = torch.ops.fsda.normalize.default(rows, mean, variance, weight, bias, norm.eps, kind)
        return _shaped_as(x, y)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, *vectors = ctx.saved_tensors
        gradients = torch.ops.fsda.normalize_gradients.default(
            _rows(dy), _rows(x), *vectors, *ctx.settings
        )
        return _shaped_as(x, gradients[0]), *gradients[1:], None, None


def _rows(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(0, 2)


def _shaped_as(x: Tensor, rows: Tensor) -> Tensor:
    # In place: autograd would not let callers write to a view.
    _, channels, height, width = x.shape
    return rows.as_strided_(x.shape, (height * width * channels, 1, width * channels, channels))
