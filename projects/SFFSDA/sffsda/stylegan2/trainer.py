import copy
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import TrainerBase
from torch import Tensor, nn, optim

from fsda_core.devices import send
from fsda_core.engine.scalars import READ_PERIOD, NotFiniteError, put_later, read_scalars
from fsda_core.errors import UserError, some_of

from . import losses
from .augmentation import AdaptiveAugmentation
from .discriminator import Discriminator
from .gan import Gan
from .generator import Generator, Synthesis
from .real_images import RealImages

# The penalties are paid every so many steps, that many times over.
_R1_PERIOD, _PATH_PERIOD = 16, 4
# The average's half-life is at most this share of the steps taken, so that the start fades.
_EMA_RAMP = 0.05


class Draw(NamedTuple):
    """A batch's random inputs, from which any generator of one shape draws the same objects."""

    z: Tensor
    other_z: Tensor
    crossover: int  # the first latent that comes from `other_z`
    noise: list[Tensor]

    def latents(self, generator: Generator) -> Tensor:
        coarse, fine = generator.latents(torch.cat([self.z, self.other_z])).chunk(2)
        return torch.cat([coarse[:, : self.crossover], fine[:, self.crossover :]], dim=1)

    def synthesize(self, generator: Generator) -> Synthesis:
        return generator.synthesize(self.latents(generator), self.noise)


class GanTrainer(TrainerBase):
    """
    StyleGAN2's alternating updates, of the parameters that require a gradient. `average` is the
    result. A step's randomness depends only on the seed and the step, so a resumed run is the same.

    Without `reals` there is no adversarial loss. Restyling overrides :meth:`draw`, :meth:`judge`
    and :meth:`regularize`.
    """

    def __init__(
        self,
        settings: CfgNode,
        seed: int,
        generator: Generator,
        discriminator: nn.Module,
        reals: RealImages | None,
    ) -> None:
        super().__init__()
        self.settings, self.seed, self.reals = settings, seed, reals
        self.generator, self.discriminator = generator, discriminator
        self.average = copy.deepcopy(generator).requires_grad_(False)
        self.augmentation = AdaptiveAugmentation(
            settings.AUGMENT_PROB, settings.AUGMENT_RAMP_IMAGES
        ).to(generator.device)
        self.path_penalty = losses.PathLengthPenalty().to(generator.device)
        self.optimizers = {
            "generator": self._adam(generator, bool(settings.PATH_WEIGHT) * _PATH_PERIOD)
        }
        if reals is not None:
            self.optimizers["discriminator"] = self._adam(discriminator, _R1_PERIOD)
        self.files: dict[int, list[str]] = {}  # of each step whose losses are unread
        self.warmup_steps = 0  # in which only the discriminator learns

    def result(self) -> Gan:
        """What users get from the run as it stands."""
        self.average.estimate_w_avg()
        margin = self.reals.margin if self.reals else 0
        return Gan(self.average, cast(Discriminator, self.discriminator), margin=margin)

    def draw(self, rng: np.random.Generator) -> Draw:
        generator, count = self.generator, self.settings.BATCH_SIZE
        z, other_z = torch.randn(2, count, generator.z_size, device=generator.device)
        crossover = len(generator.layers) + 1
        if rng.random() < self.settings.MIXING_PROB:
            crossover = int(rng.integers(1, crossover))
        return Draw(z, other_z, crossover, generator.fresh_noise(count))

    def judge(self, images: Tensor) -> Tensor:
        images = self.reals.with_bars(images) if self.reals else images
        return self.discriminator(self.augmentation(images))

    def regularize(
        self, draw: Draw, fakes: Synthesis, rng: np.random.Generator
    ) -> dict[str, Tensor]:
        """The generator's further losses."""
        return {}

    def run_step(self) -> None:
        rng = np.random.default_rng([self.seed, self.iter])
        torch.manual_seed(rng.integers(2**63))
        self.step(rng)
        if self.generator.device.type == "cpu" or (self.iter + 1) % READ_PERIOD == 0:
            self.read_losses()

    def read_losses(self) -> None:
        try:
            read_scalars()
        except NotFiniteError as error:
            files = self.files.get(error.step)
            images = f", on {some_of(dict.fromkeys(files), 4)}" if files else ""
            raise UserError(
                f"{error}{images}. No checkpoint has been saved since. Lower the stage's LR."
            ) from error
        self.files.clear()

    def real_batch(self, reals: RealImages, rng: np.random.Generator) -> Tensor:
        batch = reals.batch(self.settings.BATCH_SIZE, rng)
        self.files[self.iter] = reals.last_files
        return send(batch, self.generator.device)

    def step(self, rng: np.random.Generator) -> None:
        draw, warming_up = self.draw(rng), self.iter < self.warmup_steps
        with torch.set_grad_enabled(not warming_up):
            fakes = draw.synthesize(self.generator)
        if self.reals is not None:
            reals = self.real_batch(self.reals, rng)
            self.train_discriminator(reals, fakes.images.detach())
        if not warming_up:
            self._train_generator(draw, fakes, rng)

    def stateful_parts(self) -> dict[str, Any]:
        """What a resumed run must restore."""
        names = ("generator", "discriminator", "average", "augmentation", "path_penalty")
        optimizers = {f"{name}_optimizer": part for name, part in self.optimizers.items()}
        return {name: getattr(self, name) for name in names} | optimizers

    def train_discriminator(self, reals: Tensor, fakes: Tensor) -> None:
        real_logits = self.judge(reals)
        self.descend(
            "discriminator", loss_d=losses.discriminator_loss(real_logits, self.judge(fakes))
        )
        self.augmentation.observe(real_logits)
        put_later({"augment_prob": self.augmentation.probability.clone()})
        # Shifted every round, so that it falls on each kind of step where two judges take turns.
        if self.settings.R1_GAMMA and self.iter % _R1_PERIOD == self.iter // _R1_PERIOD % 2:
            penalty = losses.r1_penalty(self.judge, reals)
            self.descend("discriminator", r1=self.settings.R1_GAMMA * _R1_PERIOD * penalty)

    def _train_generator(self, draw: Draw, fakes: Synthesis, rng: np.random.Generator) -> None:
        terms = self.regularize(draw, fakes, rng)
        if self.reals is not None:
            terms["loss_g"] = losses.generator_loss(self.judge(fakes.images))
        self.descend("generator", **terms)
        if self.settings.PATH_WEIGHT and self.iter % _PATH_PERIOD == 0:
            ws = draw.latents(self.generator)[: max(1, len(draw.z) // 2)]
            penalty = self.path_penalty(self.generator, ws)
            self.descend("generator", path=self.settings.PATH_WEIGHT * _PATH_PERIOD * penalty)

        self.update_average()

    def update_average(self) -> None:
        steps = self.iter - self.warmup_steps + 1
        decay = 0.5 ** (1 / min(self.settings.EMA_HALF_LIFE, _EMA_RAMP * steps))
        averages, currents = (tuple(g.parameters()) for g in (self.average, self.generator))
        with torch.no_grad():
            torch._foreach_lerp_(averages, currents, 1 - decay)

    def descend(self, network: str, **terms: Tensor) -> None:
        optimizer, total = self.optimizers[network], torch.stack(list(terms.values())).sum()
        total.backward(inputs=[p for group in optimizer.param_groups for p in group["params"]])
        optimizer.step()
        optimizer.zero_grad()
        put_later(terms)

    def _adam(self, network: nn.Module, penalty_period: int) -> optim.Optimizer:
        # A penalty's own updates add steps, which StyleGAN2 makes up for in this way.
        share = penalty_period / (penalty_period + 1) if penalty_period else 1.0
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        return optim.Adam(parameters, self.settings.LR * share, (0.0, 0.99**share), fused=True)
