import math
from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from .layers import Conv, Dense, Skip


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, clamp: float | None) -> None:
        super().__init__()
        self.conv = Conv(inputs, inputs, 3, clamp)
        self.down = Conv(inputs, outputs, 3, clamp, down=True)
        self.skip = Skip(inputs, outputs)

    def main_branch(self, x: Tensor) -> Tensor:
        return self.down(self.conv(x))

    def forward(self, x: Tensor) -> Tensor:
        return (self.main_branch(x) + self.skip(x)) / math.sqrt(2)


class Discriminator(nn.Module):
    """StyleGAN2's residual discriminator: `[N,3,R,R]` -> `[N,1]` logits."""

    def __init__(
        self, channels: Sequence[int], clamp: float | None = None, group_size: int = 4
    ) -> None:
        """`channels` run from 4x4 up, as the generator's do."""
        super().__init__()
        self.channels, self.clamp, self.group_size = list(channels), clamp, group_size
        self.from_rgb = Conv(3, channels[-1], 1, clamp)
        self.blocks = nn.Sequential(*(_Block(*pair, clamp) for pair in pairwise(channels[::-1])))
        self.conv = Conv(channels[0] + 1, channels[0], 3, clamp)
        self.dense = Dense(16 * channels[0], channels[0], activated=True)
        self.logit = Dense(channels[0], 1, activated=False)

    def forward(self, images: Tensor) -> Tensor:
        x = self.blocks(self._stem(images))
        x = torch.cat([x, _group_deviation(x, math.gcd(self.group_size, len(x)))], dim=1)
        return self.logit(self.dense(self.conv(x).flatten(1)))

    def patch_features(self, images: Tensor, depth: int) -> Tensor:
        """The main branch of block `depth`, from 1, whose stride is 2^depth."""
        last = cast(_Block, self.blocks[depth - 1])
        return last.main_branch(self.blocks[: depth - 1](self._stem(images)))

    def _stem(self, images: Tensor) -> Tensor:
        return self.from_rgb(images.contiguous(memory_format=torch.channels_last))


def _group_deviation(x: Tensor, group_size: int) -> Tensor:
    """`[N,1,H,W]`: how much each sample's group varies. A group's members are N / size apart."""
    deviation = (x.unflatten(0, (group_size, -1)).var(0, correction=0) + 1e-8).sqrt()
    return deviation.mean((1, 2, 3), keepdim=True).repeat(group_size, 1, *x.shape[2:])
