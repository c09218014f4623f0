"""
Block b has side 4 * 2^b. Block 0 is styled layer 0; each later one adds layers 2b - 1, which
enlarges, and 2b. Layer l takes latent l, and block b's ToRGB takes latent 2b + 1.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .layers import Dense, StyledLayer, ToRGB
from .resampling import upsample

_MAPPING_RATE = 0.01


class Synthesis(NamedTuple):
    images: Tensor  # [N,3,R,R] RGB, nominally from -1 to 1
    activations: list[Tensor]  # of each styled layer


class Generator(nn.Module):
    """StyleGAN2's unconditional skip generator."""

    w_avg: Tensor

    def __init__(
        self, mapping_sizes: Sequence[int], channels: Sequence[int], clamp: float | None = None
    ) -> None:
        """
        Args:
            mapping_sizes: of z, the hidden layers and w.
            channels: of each block, from 4x4 up.
            clamp: the limit of each convolution's output, if any.
        """
        super().__init__()
        self.mapping_sizes, self.channels, self.clamp = list(mapping_sizes), list(channels), clamp
        self.z_size, w_size = mapping_sizes[0], mapping_sizes[-1]
        self.resolution = 2 ** (len(channels) + 1)
        self.mapping = build_mapping(mapping_sizes)
        self.register_buffer("w_avg", torch.zeros(w_size))
        self.constant = nn.Parameter(torch.randn(channels[0], 4, 4))
        self.layers = nn.ModuleList(
            [StyledLayer(channels[0], channels[0], w_size, 4, clamp, False)]
        )
        for block, (inputs, outputs) in enumerate(pairwise(channels), start=1):
            self.layers.append(StyledLayer(inputs, outputs, w_size, 4 << block, clamp, up=True))
            self.layers.append(StyledLayer(outputs, outputs, w_size, 4 << block, clamp, up=False))
        self.to_rgb = nn.ModuleList(ToRGB(width, w_size, clamp) for width in channels)

    @property
    def device(self) -> torch.device:
        return self.w_avg.device

    def forward(self, z: Tensor, truncation: float = 1.0) -> Tensor:
        """Images, with the stored noise."""
        return self.synthesize(self.latents(z, truncation)).images

    def latents(self, z: Tensor, truncation: float = 1.0) -> Tensor:
        """`[N,z]` -> `[N,layers + 1,w]`: the same w for every layer."""
        w = self.mapping(normalize_latents(z))
        return self.w_avg.lerp(w, truncation)[:, None].expand(-1, len(self.layers) + 1, -1)

    def fresh_noise(self, count: int) -> list[Tensor]:
        sides = [4 << (index + 1) // 2 for index in range(len(self.layers))]
        return [torch.randn(count, 1, side, side, device=self.device) for side in sides]

    def synthesize(self, ws: Tensor, noise: Sequence[Tensor] | None = None) -> Synthesis:
        x = self.constant.expand(len(ws), -1, -1, -1).contiguous(memory_format=torch.channels_last)
        images, activations = x.new_zeros(len(ws), 3, 2, 2), []
        for index, layer in enumerate(self.layers):
            x = layer(x, ws[:, index], None if noise is None else noise[index])
            activations.append(x)
            if index % 2 == 0:
                images = self.to_rgb[index // 2](x, ws[:, index + 1]) + upsample(images)
        return Synthesis(images, activations)

    @torch.no_grad()
    def estimate_w_avg(self) -> None:
        z = torch.randn(4096, self.z_size, generator=torch.Generator().manual_seed(0))
        self.w_avg.copy_(self.latents(z.to(self.device))[:, 0].mean(0))


def build_mapping(sizes: Sequence[int]) -> nn.Sequential:
    return nn.Sequential(*(Dense(*pair, True, _MAPPING_RATE) for pair in pairwise(sizes)))


def normalize_latents(z: Tensor) -> Tensor:
    return z * (z.square().mean(1, keepdim=True) + 1e-8).rsqrt()


def to_bytes(images: Tensor) -> Tensor:
    """Generated images as `[N,H,W,3]` uint8 on the CPU."""
    return (127.5 * images + 128).clamp(0, 255).to("cpu", torch.uint8).permute(0, 2, 3, 1)
