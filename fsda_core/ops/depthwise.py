"""
A depthwise convolution with our backward pass. With 5x5 filters or a stride, oneDNN's takes
half of a mobile network's training step on the CPU.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from .native import suits_step_kernels

torch.library.define(
    "fsda::depthwise_gradients",
    "(Tensor x, Tensor weight, Tensor dy, int stride, int padding) -> (Tensor, Tensor)",
)


def gains_from_kernel(conv: nn.Conv2d) -> bool:
    settings = (conv.kernel_size, conv.stride, conv.padding)
    square = all(isinstance(pair, tuple) and pair[0] == pair[1] for pair in settings)
    plain = conv.dilation == (1, 1) and conv.padding_mode == "zeros"
    depthwise = conv.groups == conv.in_channels == conv.out_channels > 1
    return depthwise and square and plain and (conv.kernel_size[0] > 3 or conv.stride[0] > 1)


class DepthwiseConv2d(nn.Conv2d):
    """For a convolution that :func:`gains_from_kernel`."""

    def forward(self, x: Tensor) -> Tensor:
        learns = self.weight.requires_grad and torch.is_grad_enabled()
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float
        if learns and self.bias is None and x.dtype == dtype and suits_step_kernels(x):
            return _Depthwise.apply(x, self.weight, self.stride, self.padding)
        return super().forward(x)


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: tuple, padding: tuple) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.settings = stride, padding
        return F.conv2d(x, weight.to(x.dtype), None, stride, padding, groups=len(weight))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (stride, padding) = ctx.saved_tensors, ctx.settings
        dx, dweight = torch.ops.fsda.depthwise_gradients(
            x.permute(0, 2, 3, 1), weight, dy.permute(0, 2, 3, 1), stride[0], padding[0]
        )
        return dx.permute(0, 3, 1, 2), dweight, None, None
