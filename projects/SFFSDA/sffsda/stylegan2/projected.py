"""
A discriminator on the features of a frozen ImageNet network, after Projected GAN (Sauer et al.,
2021). It need not learn to see first, so a generator gets sharp in a small part of the images.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

_WIDTHS = (24, 48, 96, 128)  # at strides 4 to 32


class ProjectedDiscriminator(nn.Module):
    """
    Judges each of four feature maps, patch by patch. Fixed random layers first mix their channels
    and add the coarse maps to the fine ones, or the judges would heed only a few channels.
    """

    def __init__(self, channels: Sequence[int]) -> None:
        """`channels` are those of the network's maps, finest first. It reads the last four."""
        super().__init__()
        pairs = zip(channels[-len(_WIDTHS) :], _WIDTHS, strict=True)
        self.mixers = nn.ModuleList(_random_mixer(*pair) for pair in pairs)
        self.to_finer = nn.ModuleList(map(_random_mixer, _WIDTHS[1:], _WIDTHS))
        self.judges = nn.ModuleList(map(_judge, range(len(_WIDTHS))))

    def project(self, features: Sequence[Tensor]) -> list[Tensor]:
        features = features[-len(_WIDTHS) :]
        maps = [mixer(level) for mixer, level in zip(self.mixers, features, strict=True)]
        for level in reversed(range(len(maps) - 1)):
            coarser = self.to_finer[level](maps[level + 1])
            maps[level] = maps[level] + F.interpolate(
                coarser, maps[level].shape[2:], mode="bilinear"
            )
        return maps

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """What :meth:`project` gave -> `[N,patches]` logits."""
        pairs = zip(self.judges, maps, strict=True)
        return torch.cat([judge(level).flatten(1) for judge, level in pairs], dim=1)


def _random_mixer(inputs: int, outputs: int) -> nn.Module:
    mixer = nn.Conv2d(inputs, outputs, 1, bias=False)
    nn.init.orthogonal_(mixer.weight)
    return mixer.requires_grad_(False)


def _judge(level: int) -> nn.Module:
    """Halves its map down to the coarsest one's size, so that all four count the same."""
    widths, layers = [*_WIDTHS[level:], _WIDTHS[-1]], nn.Sequential()
    for index in range(max(1, len(widths) - 2)):
        stride = 2 if level < len(_WIDTHS) - 1 else 1
        convolution = nn.Conv2d(widths[index], widths[index + 1], 3, stride, 1, bias=False)
        norm = nn.BatchNorm2d(widths[index + 1], track_running_stats=False)
        layers.extend(nn.Sequential(spectral_norm(convolution), norm, nn.LeakyReLU(0.2)))
    return layers.append(spectral_norm(nn.Conv2d(_WIDTHS[-1], 1, 3, padding=1)))
