"""What keeps a discriminator from learning a few images by heart."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_TARGET_SIGN = 0.6


class AdaptiveAugmentation(nn.Module):
    """
    DiffAugment's transforms under ADA's controller: each hits each image with a probability that
    rises while the discriminator is too sure of the real ones. Twice differentiable, for R1.
    """

    probability: Tensor

    def __init__(self, probability: float, ramp_images: int) -> None:
        """The probability can cross its range in `ramp_images` real images; with 0 it is fixed."""
        super().__init__()
        self.register_buffer("probability", torch.tensor(probability))
        self.ramp_images = ramp_images

    def observe(self, real_logits: Tensor) -> None:
        if self.ramp_images:
            # In proportion to the excess: its sign alone is too noisy for a small batch.
            excess = real_logits.detach().sign().mean() - _TARGET_SIGN
            step = excess / (1 - _TARGET_SIGN) * len(real_logits) / self.ramp_images
            self.probability.add_(step).clamp_(0, 1)

    def forward(self, images: Tensor) -> Tensor:
        count, _, side, _ = images.shape

        def uniform(reach: float) -> Tensor:
            """`[N,1,1,1]`: within +-reach for the images that are hit, and 0 for the others."""
            amount, chance = torch.rand(2, count, 1, 1, 1, device=images.device)
            return reach * (2 * amount - 1) * (chance < self.probability)

        images = images + uniform(0.5)  # brightness
        images = images + uniform(1.0) * (images - images.mean(1, keepdim=True))  # saturation
        images = images + uniform(0.5) * (images - images.mean((1, 2, 3), keepdim=True))  # contrast

        pixels = torch.arange(side, device=images.device)
        for axis, line in ((2, pixels[:, None]), (3, pixels)):  # shift, filling with grey
            origins = (line + uniform(side / 8).round().long() + 1).clamp(0, side + 1)
            padded = F.pad(images, (0, 0, 1, 1) if axis == 2 else (1, 1))
            images = padded.gather(axis, origins.expand_as(images))

        row, column = side * torch.rand(2, count, 1, 1, 1, device=images.device)
        inside = ((pixels[:, None] - row).abs() < side / 4) & ((pixels - column).abs() < side / 4)
        return images * ~(inside & (uniform(1.0) != 0))  # cut-out
