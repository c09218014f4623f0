"""Batch norm and its activation in one pass. Apart, they take a quarter of a CPU's step."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from .native import suits_step_kernels

# As in csrc/cpu/step_kernels.h.
_ACTIVATIONS: dict[type[nn.Module], int] = {nn.Identity: 0, nn.ReLU: 1, nn.SiLU: 2}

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
        ops, training, eps = torch.ops.fsda, norm.training, norm.eps
        mean, variance = running_mean, running_variance = norm.running_mean, norm.running_var
        if training:
            count = x.numel() // x.shape[1]
            mean, variance = ops.moments.default(x)
            running_mean.lerp_(mean, norm.momentum)
            running_variance.lerp_(variance * (count / (count - 1)), norm.momentum)
            norm.num_batches_tracked.add_(1)
        ctx.save_for_backward(x, mean, variance, weight, bias)
        ctx.settings = eps, kind, training
        return ops.normalize.default(x, mean, variance, weight, bias, eps, kind)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        gradients = torch.ops.fsda.normalize_gradients.default
        return *gradients(dy, *ctx.saved_tensors, *ctx.settings), None, None
