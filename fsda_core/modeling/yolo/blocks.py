"""YOLOv5's building blocks. Attribute names are those of the public checkpoints' tensors."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..fusion import ConvBatchNorm

Activation = Callable[[], nn.Module]

ACTIVATIONS: dict[str, Activation] = {
    "silu": nn.SiLU,
    "hardswish": nn.Hardswish,
    "leaky_relu": partial(nn.LeakyReLU, 0.1),
    "relu": nn.ReLU,
}

_batch_norm = partial(nn.BatchNorm2d, eps=1e-3, momentum=0.03)


class Conv(ConvBatchNorm):
    def __init__(
        self, inputs: int, outputs: int, act: Activation, kernel: int = 1, stride: int = 1
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
        self.bn = _batch_norm(outputs)
        self.act = act()


class Focus(nn.Module):
    """The older stem: fold each 2x2 patch into channels, then convolve."""

    def __init__(self, inputs: int, outputs: int, act: Activation) -> None:
        super().__init__()
        self.conv = Conv(4 * inputs, outputs, act, kernel=3)

    def forward(self, x: Tensor) -> Tensor:
        phases = [x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)]
        return self.conv(torch.cat(phases, dim=1))


class Bottleneck(nn.Module):
    def __init__(self, channels: int, act: Activation, shortcut: bool) -> None:
        super().__init__()
        self.cv1 = Conv(channels, channels, act)
        self.cv2 = Conv(channels, channels, act, kernel=3)
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        y = self.cv2(self.cv1(x))
        return x + y if self.shortcut else y


class _CrossStage(nn.Module):
    """Half of the channels pass through bottlenecks, and half go around them."""

    def __init__(
        self, inputs: int, half: int, act: Activation, repeats: int, shortcut: bool
    ) -> None:
        super().__init__()
        self.cv1 = Conv(inputs, half, act)
        self.m = nn.Sequential(*(Bottleneck(half, act, shortcut) for _ in range(repeats)))


class C3(_CrossStage):
    def __init__(
        self, inputs: int, outputs: int, act: Activation, repeats: int, shortcut: bool
    ) -> None:
        half = outputs // 2
        super().__init__(inputs, half, act, repeats, shortcut)
        self.cv2 = Conv(inputs, half, act)
        self.cv3 = Conv(2 * half, outputs, act)

    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(torch.cat([self.m(self.cv1(x)), self.cv2(x)], dim=1))


class BottleneckCSP(_CrossStage):
    """C3's predecessor, which normalises the two halves after joining them."""

    def __init__(
        self, inputs: int, outputs: int, act: Activation, repeats: int, shortcut: bool
    ) -> None:
        half = outputs // 2
        super().__init__(inputs, half, act, repeats, shortcut)
        self.cv2 = nn.Conv2d(inputs, half, 1, bias=False)
        self.cv3 = nn.Conv2d(half, half, 1, bias=False)
        self.bn = _batch_norm(2 * half)
        self.cv4 = Conv(2 * half, outputs, act)

    def forward(self, x: Tensor) -> Tensor:
        joined = torch.cat([self.cv3(self.m(self.cv1(x))), self.cv2(x)], dim=1)
        return self.cv4(F.leaky_relu(self.bn(joined), 0.1))


class SPP(nn.Module):
    """Max-pooling over 5, 9 and 13 cells. Serves for SPPF too: the two are one function."""

    def __init__(self, inputs: int, outputs: int, act: Activation) -> None:
        super().__init__()
        self.cv1 = Conv(inputs, inputs // 2, act)
        self.cv2 = Conv(4 * (inputs // 2), outputs, act)

    def forward(self, x: Tensor) -> Tensor:
        pyramid = [self.cv1(x)]
        for _ in range(3):
            pyramid.append(F.max_pool2d(pyramid[-1], kernel_size=5, stride=1, padding=2))
        return self.cv2(torch.cat(pyramid, dim=1))
