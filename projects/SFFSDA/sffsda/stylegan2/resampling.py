"""StyleGAN2's low-pass filter, (1, 3, 3, 1) on both axes of each channel."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

_TAPS = torch.tensor([1.0, 3.0, 3.0, 1.0]) / 8


def blur(x: Tensor, padding: int, stride: int = 1) -> Tensor:
    """With a stride of 2, the sides must be even."""
    return _Filter.apply(x, padding, stride)


def upsample(x: Tensor) -> Tensor:
    """Twice the size: a zero after every pixel, then the filter."""
    return _Adjoint.apply(4 * x, 1, 2)


def _convolve(x: Tensor, padding: int, stride: int = 1) -> Tensor:
    return F.conv2d(x, _weight(x), None, stride, padding, groups=x.shape[1])


def _weight(x: Tensor) -> Tensor:
    # While compiling or exporting, tensors are fake and must not stay in the cache.
    make = _made_weight.__wrapped__ if torch.compiler.is_compiling() else _made_weight
    return make(x.shape[1], x.dtype, x.device)


@cache  # a CUDA graph cannot copy it from the host
@torch.inference_mode(False)
def _made_weight(channels: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.outer(_TAPS, _TAPS).repeat(channels, 1, 1, 1).to(device, dtype)


# Each of these is the other's gradient. Autograd's own second derivative of a grouped convolution,
# which R1 and the path length need, loops over the channels.
class _Filter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, padding: int, stride: int) -> Tensor:
        ctx.arguments = padding, stride
        return _convolve(x, padding, stride)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _Adjoint.apply(gradient, *ctx.arguments), None, None


class _Adjoint(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, padding: int, stride: int) -> Tensor:
        ctx.arguments = padding, stride
        if stride == 1:  # the filter is symmetric, and the forward kernel is the faster one
            return _convolve(x, len(_TAPS) - 1 - padding)
        return F.conv_transpose2d(x, _weight(x), None, stride, padding, groups=x.shape[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _Filter.apply(gradient, *ctx.arguments), None, None
