import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .generator import Generator, build_mapping, normalize_latents

_FEATURE_SIDE, _FEATURE_WIDTH, _THUMBNAIL_SIDE, _HIDDEN = 4, 64, 8, 384
_START_LOG_SPREAD = -2.0


class Encoder(nn.Module):
    """
    A variational encoder into a generator's w. An ImageNet network's last map tells it what lies
    where, and a thumbnail tells it the colours, which that network mostly ignores.
    """

    def __init__(self, generator: Generator, feature_channels: int) -> None:
        super().__init__()
        self.reduce = nn.Sequential(
            nn.Conv2d(feature_channels, _FEATURE_WIDTH, 1, bias=False),
            nn.BatchNorm2d(_FEATURE_WIDTH),
            nn.AdaptiveAvgPool2d(_FEATURE_SIDE),
        )
        inputs = _FEATURE_WIDTH * _FEATURE_SIDE**2 + 3 * _THUMBNAIL_SIDE**2
        self.tail = nn.Sequential(
            nn.Linear(inputs, _HIDDEN), nn.LeakyReLU(0.2), nn.Linear(_HIDDEN, 2 * generator.z_size)
        )
        self.mapping = build_mapping([generator.z_size, *[len(generator.w_avg)] * 2])

    def forward(self, images: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """A w for each image, and the mean KL of their codes from a normal one."""
        parts = self.reduce(features), 3 * F.adaptive_avg_pool2d(images, _THUMBNAIL_SIDE)
        mean, log_spread = self.tail(torch.cat([x.flatten(1) for x in parts], 1)).chunk(2, dim=1)
        log_spread = log_spread + _START_LOG_SPREAD
        code = mean + log_spread.exp() * torch.randn_like(mean)
        divergence = (mean.square() + (2 * log_spread).exp() - 1) / 2 - log_spread
        return self.mapping(normalize_latents(code)), divergence.sum(1).mean()
