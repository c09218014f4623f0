"""The filter (1, 3, 3, 1) / 8 on both axes of each channel."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from .native import suits_step_kernels

TAPS = torch.tensor([1.0, 3.0, 3.0, 1.0]) / 8

torch.library.define("fsda::blur", "(Tensor x, int padding) -> Tensor")  # [N,H,W,C]


def blur(x: Tensor, padding: int, stride: int = 1) -> Tensor:
    """`[N,C,H,W]`, padded with zeros. The caller supplies the gradient."""
    if x.dtype == torch.float32 and stride == 1 and suits_step_kernels(x):
        return torch.ops.fsda.blur(x.permute(0, 2, 3, 1), padding).permute(0, 3, 1, 2)
    return F.conv2d(x, blur_kernel(x), None, stride, padding, groups=x.shape[1])


def blur_kernel(x: Tensor) -> Tensor:
    """The weight of the same filter as a depthwise convolution of `x`."""
    make = _kernel.__wrapped__ if torch.compiler.is_compiling() else _kernel  # its tensors are fake
    return make(x.shape[1], x.dtype, x.device)


@cache  # a CUDA graph cannot copy it from the host
@torch.inference_mode(False)
def _kernel(channels: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.outer(TAPS, TAPS).repeat(channels, 1, 1, 1).to(device, dtype)
