from itertools import pairwise

import torch
from torch import Tensor, nn

from .generator import Generator, build_mapping, normalize_latents

_WIDTHS = (24, 48, 96, 128)
_START_LOG_SPREAD = -2.0


class Encoder(nn.Module):
    """A variational encoder into a generator's w."""

    def __init__(self, generator: Generator) -> None:
        super().__init__()
        halvings = range(len(generator.channels) - 1)
        widths = [3, *(_WIDTHS[min(index, len(_WIDTHS) - 1)] for index in halvings)]
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
            self.layers.extend(nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU()))
        tail = nn.Linear(16 * widths[-1], 256), nn.ReLU(), nn.Linear(256, 2 * generator.z_size)
        self.layers.extend(nn.Sequential(nn.Flatten(), *tail))
        self.mapping = build_mapping([generator.z_size, *[len(generator.w_avg)] * 2])

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """`[N,3,R,R]` -> a w for each image, and the mean KL of their codes from a normal one."""
        mean, log_spread = self.layers(images).chunk(2, dim=1)
        log_spread = log_spread + _START_LOG_SPREAD
        code = mean + log_spread.exp() * torch.randn_like(mean)
        divergence = (mean.square() + (2 * log_spread).exp() - 1) / 2 - log_spread
        return self.mapping(normalize_latents(code)), divergence.sum(1).mean()
