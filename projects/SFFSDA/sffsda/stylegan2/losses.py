"""StyleGAN2's objectives. Logits may be one an image or one a patch."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .generator import Generator


def generator_loss(fake_logits: Tensor) -> Tensor:
    return F.softplus(-fake_logits).mean()


def discriminator_loss(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    return F.softplus(fake_logits).mean() + F.softplus(-real_logits).mean()


def hinge_loss(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    """The projected discriminator's."""
    return F.relu(1 + fake_logits).mean() + F.relu(1 - real_logits).mean()


def r1_penalty(judge: Callable[[Tensor], Tensor], reals: Tensor) -> Tensor:
    """Half the squared gradient of an image's mean logit, summed over its pixels."""
    reals = reals.detach().requires_grad_()
    logits = judge(reals).flatten(1).mean(1)
    (gradient,) = torch.autograd.grad(logits.sum(), reals, create_graph=True)
    return gradient.flatten(1).square().sum(1).mean() / 2


class PathLengthPenalty(nn.Module):
    """Asks that a step in w changes the image by the same amount everywhere."""

    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(()))

    def forward(self, generator: Generator, ws: Tensor) -> Tensor:
        ws = ws if ws.requires_grad else ws.detach().requires_grad_()
        images = generator.synthesize(ws, generator.fresh_noise(len(ws))).images
        probe = torch.randn_like(images) / math.sqrt(images[0, 0].numel())
        (jacobian,) = torch.autograd.grad((images * probe).sum(), ws, create_graph=True)
        lengths = jacobian.square().sum(2).mean(1).sqrt()
        # From the first batch, not from 0, which would flatten a trained generator.
        self.mean.lerp_(lengths.mean().detach(), torch.where(self.mean > 0, 0.01, 1.0))
        return (lengths - self.mean).square().mean()
