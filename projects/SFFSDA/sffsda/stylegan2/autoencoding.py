"""
Pretraining for a CPU, which is ours and not the paper's. Against an adversary alone, a generator
needs hundreds of thousands of images before shapes appear. Asked to redraw given images so that an
ImageNet network sees the same in them, it has them after ten thousand.
"""

from dataclasses import replace

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, optim
from torch.nn import functional as F
from torch.nn.utils import get_total_norm

from ..imagenet_features import ImageNetFeatures
from ..training_state import Parts
from . import losses
from .augmentation import AdaptiveAugmentation
from .discriminator import Discriminator
from .encoder import Encoder
from .gan import Gan
from .generator import Generator
from .latent_critic import LatentCritic
from .projected import ProjectedDiscriminator
from .real_images import RealImages
from .trainer import GanTrainer, Terms, adam

_ENCODER_LR = _CRITIC_LR = 0.001
_PROJECTED_LR = 0.002
# Multiples of the synthesis network's rate. StyleGAN2's mapping layers slow themselves 100-fold.
_ENCODER_MAPPING_FACTOR, _MAPPING_FACTOR = 30, 45
_LR_WARMUP_STEPS, _KL_WARMUP_STEPS, _PIXEL_STEPS = 30, 300, 200
_EDGE_WEIGHT, _FEATURE_WEIGHT = 2.0, 0.3
_LATENT_BATCH, _LATENT_STEPS, _LATENT_BETAS = 128, 2, (0.5, 0.99)
_CRITIC_R1_GAMMA = 0.02
_FINISHING_SHARE = 0.11  # of the steps
# The adversary's gradient as a multiple of the feature loss's, before and while finishing.
_PULL, _FINISHING_PULL = 0.5, 3.0
_AUGMENT_PROB = 0.7


class AutoencodingTrainer(GanTrainer):
    """
    The synthesis network learns to redraw an image from an encoder's w, and a projected
    discriminator sharpens the result. The mapping network learns to give such w, against a small
    critic; plain normal codes would give blends of objects.

    From step `REDRAW_STEPS` on, the generator has only the projected discriminator to please.
    StyleGAN2's own discriminator, which restyling needs, looks on in the last steps.
    """

    def __init__(
        self,
        settings: CfgNode,
        generator: Generator,
        discriminator: Discriminator,
        reals: RealImages,
    ) -> None:
        super().__init__(settings, generator, discriminator, reals)
        self.images, self.options, device = reals, settings.AUTOENCODER, generator.device
        self.redraw_steps = self.options.REDRAW_STEPS or settings.STEPS
        self.network = ImageNetFeatures(self.options.NETWORK, features_only=True).to(device)
        channels = self.network.network.feature_info.channels()
        self.critic = LatentCritic(len(generator.w_avg)).to(device)
        self.projected = ProjectedDiscriminator(channels).to(device)
        self.encoder = Encoder(generator, channels[-1]).to(device)
        self.vary = AdaptiveAugmentation(_AUGMENT_PROB, ramp_images=0).to(device)
        mapping_rate = _MAPPING_FACTOR * self.options.LR
        self.optimizers |= {
            "generator": self._redrawing_adam(),
            "mapping": adam(generator.mapping.parameters(), mapping_rate, _LATENT_BETAS),
            "critic": adam(self.critic.parameters(), _CRITIC_LR, _LATENT_BETAS),
            "competing": adam(generator.parameters(), self.options.ADVERSARIAL_LR),
            "projected": adam(self.projected.judges.parameters(), _PROJECTED_LR),
        }

    def result(self) -> Gan:
        # An untrained discriminator must not pass for a judge in restyling. Truncation is off,
        # since this mapping leaves no outliers to pull in, and the mean w is a blend of objects.
        gan = super().result()
        judge = gan.discriminator if self.optimizers["discriminator"].state else None
        return replace(gan, discriminator=judge, truncation=1.0)

    def stateful_parts(self) -> Parts:
        parts = {"encoder": self.encoder, "critic": self.critic, "projected": self.projected}
        return {**super().stateful_parts(), **parts}

    def step(self, number: int, rng: np.random.Generator) -> Terms:
        reals, done = self.real_batch(number, rng), number + 1
        inputs = {"reals": reals, "done": torch.tensor(float(done))}
        finishing = done > (1 - _FINISHING_SHARE) * self.settings.STEPS
        if done <= self.redraw_steps:
            by_features = done > min(_PIXEL_STEPS, self.redraw_steps // 4)
            terms = self.run(self._redraw, by_features, finishing, **inputs)
        else:
            terms = self.run(self._compete, finishing, **inputs)
        return terms | self.r1_when_due(number, self.judge, reals) if finishing else terms

    def _redraw(self, by_features: bool, finishing: bool, reals: Tensor, done: Tensor) -> Terms:
        share = (done / _LR_WARMUP_STEPS).minimum(3 * (1 - done / self.redraw_steps) + 0.02)
        for group in self.optimizers["generator"].param_groups:
            group["lr"] = share.clamp(max=1) * group["peak_lr"]
        cut = self.images.cut
        wanted = self.network(cut(reals))
        w, divergence = self.encoder(cut(reals), wanted[-1])
        ws = w[:, None].expand(-1, len(self.generator.layers) + 1, -1)
        redrawn = self.generator.synthesize(ws).images
        terms: Terms = {}
        own = {
            "loss_pixels": _pixel_loss(self.images.with_bars(redrawn) - reals),
            "loss_kl": self.options.KL_WEIGHT * (done / _KL_WARMUP_STEPS).clamp(max=1) * divergence,
        }
        if by_features:
            found = self.network(cut(redrawn))
            own["loss_features"] = _feature_loss(found, wanted)
            sharpening, terms = self._sharpening(found, wanted)
            own["sharpening"] = (_FINISHING_PULL if finishing else _PULL) * sharpening
        terms |= self.descend("generator", **own)
        self.critic.remember(w)
        for _ in range(_LATENT_STEPS):
            terms |= self._train_mapping(self.critic.recall(_LATENT_BATCH, done * len(w)))
        return terms | self._end_step(finishing, reals, redrawn, done)

    def _sharpening(self, found: list[Tensor], wanted: list[Tensor]) -> tuple[Tensor, Terms]:
        """A term whose gradient is the adversary's, at the size of the feature loss's."""
        found, wanted = (maps[-len(self.projected.judges) :] for maps in (found, wanted))
        leaves = [level.detach().requires_grad_() for level in found]
        loss, terms = self._adversarial_loss(wanted, leaves)
        pull = torch.autograd.grad(loss, leaves)
        reference = torch.autograd.grad(_feature_loss(leaves, wanted), leaves)
        scale = get_total_norm(reference) / (get_total_norm(pull) + 1e-12)
        products = [(level * gradient).sum() for level, gradient in zip(found, pull, strict=True)]
        return scale * torch.stack(products).sum(), terms

    def _compete(self, finishing: bool, reals: Tensor, done: Tensor) -> Terms:
        fakes = self.draw(len(reals)).synthesize(self.generator).images
        views = (self.images.cut(self.vary(x)) for x in (reals, self.images.with_bars(fakes)))
        loss, terms = self._adversarial_loss(*map(self.network, views))
        terms |= self.descend("competing", loss_g=loss)
        return terms | self._end_step(finishing, reals, fakes, done)

    def _end_step(self, finishing: bool, reals: Tensor, fakes: Tensor, done: Tensor) -> Terms:
        self.update_average(done)
        return self.train_discriminator(self.judge, reals, fakes) if finishing else {}

    def _adversarial_loss(self, reals: list[Tensor], fakes: list[Tensor]) -> tuple[Tensor, Terms]:
        """From features: the generator's, and the projected discriminator's step before it."""
        real_maps, fake_maps = map(self.projected.project, (reals, fakes))
        real_logits = self.projected(real_maps)
        fake_logits = self.projected([level.detach() for level in fake_maps])
        loss = losses.hinge_loss(real_logits, fake_logits)
        terms = self.descend("projected", loss_projected=loss)
        return -self.projected(fake_maps).mean(), terms

    def _train_mapping(self, real: Tensor) -> Terms:
        z = torch.randn(_LATENT_BATCH, self.generator.z_size, device=real.device)
        fake = self.generator.latents(z)[:, 0]
        loss = losses.discriminator_loss(self.critic(real), self.critic(fake.detach()))
        loss = loss + _CRITIC_R1_GAMMA * losses.r1_penalty(self.critic, real)
        terms = self.descend("critic", critic=loss)
        return terms | self.descend("mapping", mapping=losses.generator_loss(self.critic(fake)))

    def _redrawing_adam(self) -> optim.Optimizer:
        # The stored noise is the same in every image, so it would be learnt as part of them.
        synthesis = [
            parameter
            for name, parameter in self.generator.named_parameters()
            if not name.startswith("mapping") and not name.endswith("noise_strength")
        ]
        encoder, rate = self.encoder, self.options.LR
        groups = [
            {"params": synthesis, "peak_lr": rate},
            {"params": encoder.mapping.parameters(), "peak_lr": _ENCODER_MAPPING_FACTOR * rate},
            {"params": encoder.reduce.parameters(), "peak_lr": _ENCODER_LR},
            {"params": encoder.tail.parameters(), "peak_lr": _ENCODER_LR},
        ]
        return adam(groups, rate, (0.9, 0.99))


def _feature_loss(found: list[Tensor], wanted: list[Tensor]) -> Tensor:
    # The cosine, since a squared error is least for faint features.
    distances = [1 - F.cosine_similarity(*pair).mean() for pair in zip(found, wanted, strict=True)]
    return _FEATURE_WEIGHT * torch.stack(distances).sum()


def _pixel_loss(error: Tensor) -> Tensor:
    # Squared, since the absolute error is content with the background alone.
    edges = error.diff(dim=2).square().mean() + error.diff(dim=3).square().mean()
    return error.square().mean() + _EDGE_WEIGHT * edges
