"""
StyleGAN2's layers. Weights are stored at unit variance and scaled on every call (the equalised
learning rate). The activation's gain is folded into what comes before it, which saves a pass.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .resampling import blur

_GAIN = math.sqrt(2)
_SLOPE = 0.2


def _scaled(weight: Tensor, gain: float = 1.0) -> Tensor:
    return weight * (gain / math.sqrt(weight.shape[1:].numel()))


def _clamped(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else x.clamp(-limit, limit)


class Dense(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, activated: bool, rate: float = 1.0, bias: float = 0.0
    ) -> None:
        """`rate` multiplies the layer's learning rate."""
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / rate)
        self.bias = nn.Parameter(torch.full((outputs,), bias))
        self.activated, self.rate = activated, rate

    def forward(self, x: Tensor) -> Tensor:
        x = F.linear(x, _scaled(self.weight, self.rate), self.bias * self.rate)
        return _GAIN * F.leaky_relu(x, _SLOPE) if self.activated else x


class Conv(nn.Module):
    """An activated convolution that keeps the size or, after the filter, halves it."""

    def __init__(
        self, inputs: int, outputs: int, size: int, clamp: float | None, down: bool = False
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, size, size))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.clamp, self.down = clamp, down

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = _scaled(self.weight, _GAIN), _GAIN * self.bias
        if self.down:
            x = F.conv2d(blur(x, padding=2), weight, bias, stride=2)
        else:
            x = F.conv2d(x, weight, bias, padding=weight.shape[2] // 2)
        return _clamped(F.leaky_relu_(x, _SLOPE), self.clamp)


class Skip(nn.Module):
    """The linear branch of a discriminator block."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(blur(x, padding=1, stride=2), _scaled(self.weight))


class StyledLayer(nn.Module):
    """A modulated and demodulated 3x3 convolution, with noise. Its output has this `side`."""

    noise: Tensor

    def __init__(
        self, inputs: int, outputs: int, w_size: int, side: int, clamp: float | None, up: bool
    ) -> None:
        super().__init__()
        self.style = Dense(w_size, inputs, activated=False, bias=1.0)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 3, 3))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.noise_strength = nn.Parameter(torch.zeros(()))
        self.register_buffer("noise", torch.randn(side, side))
        self.side, self.clamp, self.up = side, clamp, up

    def forward(self, x: Tensor, w: Tensor, noise: Tensor | None = None) -> Tensor:
        """`noise` is `[N,1,side,side]`; by default the stored map."""
        style, weight = self.style(w), _scaled(self.weight)
        demodulation = (F.linear(style.square(), weight.square().sum((2, 3))) + 1e-8).rsqrt()
        x = x * style[:, :, None, None]
        if self.up:
            x = blur(F.conv_transpose2d(x, 4 * weight.transpose(0, 1), stride=2), padding=1)
        else:
            x = F.conv2d(x, weight, padding=1)
        x = x * (_GAIN * demodulation)[:, :, None, None]
        x += (self.noise if noise is None else noise) * (_GAIN * self.noise_strength)
        x += (_GAIN * self.bias)[:, None, None]
        return _clamped(F.leaky_relu_(x, _SLOPE), self.clamp)


class ToRGB(nn.Module):
    def __init__(self, inputs: int, w_size: int, clamp: float | None) -> None:
        super().__init__()
        self.style = Dense(w_size, inputs, activated=False, bias=1.0)
        self.weight = nn.Parameter(0.1 * torch.randn(3, inputs, 1, 1))  # start near grey
        self.bias = nn.Parameter(torch.zeros(3))
        self.clamp = clamp

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        weights = self.style(w)[:, :, None] * _scaled(self.weight).flatten(1).T  # [N,C,3]
        pixels = torch.baddbmm(self.bias, x.flatten(2).transpose(1, 2), weights)
        return _clamped(pixels.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2), self.clamp)
