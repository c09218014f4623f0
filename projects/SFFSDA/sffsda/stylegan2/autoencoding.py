"""
Pretraining for a CPU, which is ours and not the paper's. Against an adversary alone, a generator
needs hundreds of thousands of images before shapes appear. Asked to redraw given images, it has
them after some ten thousand.
"""

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn, optim

from . import losses
from .discriminator import Discriminator
from .encoder import Encoder
from .gan import Gan
from .generator import Generator
from .real_images import RealImages
from .trainer import GanTrainer

_ENCODER_LR = _CRITIC_LR = 0.001
# Multiples of the synthesis network's rate. StyleGAN2's mapping layers slow themselves 100-fold.
_ENCODER_MAPPING_FACTOR, _MAPPING_FACTOR = 30, 45
_LR_WARMUP_STEPS, _KL_WARMUP_STEPS = 30, 300
_EDGE_WEIGHT = 2.0
_RECENT_LATENTS, _LATENT_BATCH, _LATENT_STEPS = 2048, 128, 2
_CRITIC_R1_GAMMA = 0.02


class LatentCritic(nn.Module):
    """Tells the w of recent real images from others."""

    recent: Tensor

    def __init__(self, w_size: int) -> None:
        super().__init__()
        self.register_buffer("recent", torch.zeros(_RECENT_LATENTS, w_size))
        hidden = nn.Linear(w_size, 256), nn.LeakyReLU(0.2), nn.Linear(256, 256), nn.LeakyReLU(0.2)
        self.layers = nn.Sequential(*hidden, nn.Linear(256, 1))

    def remember(self, w: Tensor) -> None:
        self.recent = torch.cat([w.detach(), self.recent])[:_RECENT_LATENTS]

    def forward(self, w: Tensor) -> Tensor:
        return self.layers(w)


class AutoencodingTrainer(GanTrainer):
    """
    The synthesis network learns to redraw an image from an encoder's w. The mapping network learns
    to give such w, against a small critic; plain normal codes would give blends of objects. In the
    last part of the run the discriminator joins, and sharpens the redrawn images.
    """

    def __init__(
        self,
        settings: CfgNode,
        seed: int,
        generator: Generator,
        discriminator: Discriminator,
        reals: RealImages,
    ) -> None:
        super().__init__(settings, seed, generator, discriminator, reals)
        self.images, self.options = reals, settings.AUTOENCODER
        self.encoder = Encoder(generator).to(generator.device)
        self.critic = LatentCritic(len(generator.w_avg)).to(generator.device)
        self.first_adversarial_step = int((1 - self.options.ADVERSARIAL_SHARE) * settings.STEPS)
        # The stored noise is the same in every image, so it would be learnt as part of them.
        synthesis = [
            parameter
            for name, parameter in generator.named_parameters()
            if not name.startswith("mapping") and not name.endswith("noise_strength")
        ]
        rate = self.options.LR
        redrawing = [
            {"params": synthesis, "peak_lr": rate},
            {
                "params": self.encoder.mapping.parameters(),
                "peak_lr": _ENCODER_MAPPING_FACTOR * rate,
            },
            {"params": self.encoder.layers.parameters(), "peak_lr": _ENCODER_LR},
        ]
        self.optimizers |= {
            "generator": optim.Adam(redrawing, betas=(0.9, 0.99), fused=True),
            "mapping": _latent_adam(generator.mapping, _MAPPING_FACTOR * rate),
            "critic": _latent_adam(self.critic, _CRITIC_LR),
        }

    def result(self) -> Gan:
        # An untrained discriminator must not pass for a judge in adaptation. Truncation is off,
        # since this mapping leaves no outliers to pull in, and the mean w is a blend of objects.
        gan = super().result()
        judge = gan.discriminator if self.optimizers["discriminator"].state else None
        return Gan(gan.generator, judge, truncation=1.0)

    def step(self, rng: np.random.Generator) -> None:
        done = self.iter + 1
        share = min(1, done / _LR_WARMUP_STEPS, 3 * (1 - done / self.settings.STEPS) + 0.02)
        for group in self.optimizers["generator"].param_groups:
            group["lr"] = share * group["peak_lr"]
        reals = self.real_batch(self.images, rng)
        w, divergence = self.encoder(reals)
        ws = w[:, None].expand(-1, len(self.generator.layers) + 1, -1)
        redrawn = self.generator.synthesize(ws).images
        terms = {
            "loss_pixels": _pixel_loss(redrawn - reals),
            "loss_kl": self.options.KL_WEIGHT * min(1, done / _KL_WARMUP_STEPS) * divergence,
        }
        if self.iter >= self.first_adversarial_step:
            self.train_discriminator(reals, redrawn.detach())
            terms["sharpening"] = self._sharpening(redrawn, terms["loss_pixels"])
        self.descend("generator", **terms)
        self.critic.remember(w)
        for _ in range(_LATENT_STEPS):
            self._train_mapping(known=min(_RECENT_LATENTS, done * len(w)))
        self.update_average()

    def stateful_parts(self) -> dict[str, Any]:
        return super().stateful_parts() | {"encoder": self.encoder, "critic": self.critic}

    def _sharpening(self, redrawn: Tensor, pixel_loss: Tensor) -> Tensor:
        """A term whose gradient is the adversary's, at a fixed share of the pixels'."""
        adversarial = losses.generator_loss(self.judge(redrawn))
        (pull,) = torch.autograd.grad(adversarial, redrawn)
        (reference,) = torch.autograd.grad(pixel_loss, redrawn, retain_graph=True)
        steps = self.iter - self.first_adversarial_step
        ramp = min(1, steps / (self.settings.DISCRIMINATOR_WARMUP_STEPS + 1))
        scale = ramp * self.options.ADVERSARIAL_WEIGHT * reference.norm() / (pull.norm() + 1e-12)
        return scale * (redrawn * pull).sum()

    def _train_mapping(self, known: int) -> None:
        real = self.critic.recent[
            torch.randint(known, [_LATENT_BATCH], device=self.generator.device)
        ]
        z = torch.randn(_LATENT_BATCH, self.generator.z_size, device=real.device)
        fake = self.generator.latents(z)[:, 0]
        loss = losses.discriminator_loss(self.critic(real), self.critic(fake.detach()))
        self.descend(
            "critic", critic=loss + _CRITIC_R1_GAMMA * losses.r1_penalty(self.critic, real)
        )
        self.descend("mapping", mapping=losses.generator_loss(self.critic(fake)))


def _pixel_loss(error: Tensor) -> Tensor:
    # Squared, since the absolute error is content with the background alone.
    edges = error.diff(dim=2).square().mean() + error.diff(dim=3).square().mean()
    return error.square().mean() + _EDGE_WEIGHT * edges


def _latent_adam(network: nn.Module, rate: float) -> optim.Optimizer:
    return optim.Adam(network.parameters(), rate, (0.5, 0.99), fused=True)
