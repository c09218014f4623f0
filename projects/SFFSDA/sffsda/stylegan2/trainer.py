import copy
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn, optim

from fsda_core.engine.capture import CapturedStep, tensors_of

from ..training_state import Parts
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

Judge = Callable[[Tensor], Tensor]  # images -> logits
Terms = dict[str, Tensor]


class Draw(NamedTuple):
    """A batch's random inputs, from which any generator of one shape draws the same objects."""

    z: Tensor
    other_z: Tensor
    mixed: Tensor  # [layers + 1,1]: which latents come from `other_z`
    noise: list[Tensor]

    def latents(self, generator: Generator) -> Tensor:
        coarse, fine = generator.latents(torch.cat([self.z, self.other_z])).chunk(2)
        return fine.where(self.mixed, coarse)

    def synthesize(self, generator: Generator) -> Synthesis:
        return generator.synthesize(self.latents(generator), self.noise)


class GanTrainer:
    """
    StyleGAN2's alternating updates, of the parameters that require a gradient. `average` is the
    result. Restyling and autoencoding override :meth:`step`.

    Only :meth:`step` knows the step's number. It chooses updates and passes them to :meth:`run`.
    """

    def __init__(
        self,
        settings: CfgNode,
        generator: Generator,
        discriminator: nn.Module,
        reals: RealImages | None,
    ) -> None:
        self.settings, self.reals = settings, reals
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
        self.files: dict[int, list[str]] = {}  # of each step since the last save
        self._captured: dict[Hashable, CapturedStep] = {}

    def result(self) -> Gan:
        """What users get from the run as it stands."""
        self.average.estimate_w_avg()
        margin = self.reals.margin if self.reals else 0
        return Gan(self.average, cast(Discriminator, self.discriminator), margin=margin)

    def stateful_parts(self) -> Parts:
        """What a resumed run must restore."""
        names = ("generator", "discriminator", "average", "augmentation", "path_penalty")
        optimizers = {f"{name}_optimizer": part for name, part in self.optimizers.items()}
        return {name: getattr(self, name) for name in names} | optimizers

    def step(self, number: int, rng: np.random.Generator) -> Terms:
        reals = self.real_batch(number, rng)
        terms = self.run(self._alternate, reals=reals, done=torch.tensor(number + 1.0))
        return terms | self.r1_when_due(number, self.judge, reals) | self.path_when_due(number)

    def run(self, update: Callable[..., Terms], *constants: Hashable, **inputs: Tensor) -> Terms:
        """
        On a GPU, an update with its `constants` is one CUDA graph. So it may branch on those
        alone, reads no value on the host, and changes state only in place.
        """
        if (key := (update, constants)) not in self._captured:
            self._captured[key] = CapturedStep(
                lambda tensors: update(*constants, **tensors),
                lambda: tensors_of(*self.stateful_parts().values()),
                self.generator.device,
                "The generator's step",
                beside=next(iter(self._captured.values()), None),
            )
        return self._captured[key](inputs)

    def real_batch(self, number: int, rng: np.random.Generator) -> Tensor:
        assert self.reals is not None
        batch = self.reals.batch(self.settings.BATCH_SIZE, rng)
        self.files[number] = self.reals.last_files
        return batch

    def r1_when_due(self, number: int, judge: Judge, reals: Tensor) -> Terms:
        # Shifted every round, so that it falls on each kind of step where two judges take turns.
        due = self.settings.R1_GAMMA and number % _R1_PERIOD == number // _R1_PERIOD % 2
        return self.run(self._pay_r1, judge, reals=reals) if due else {}

    def path_when_due(self, number: int) -> Terms:
        due = self.settings.PATH_WEIGHT and number % _PATH_PERIOD == 0
        return self.run(self._pay_path_length) if due else {}

    def draw(self, count: int) -> Draw:
        generator, layers = self.generator, len(self.generator.layers)
        z, other_z = torch.randn(2, count, generator.z_size, device=generator.device)
        chance, place = torch.rand(2, device=z.device)
        fine = torch.arange(layers + 1, device=z.device)[:, None] > place * layers
        mixed = fine & (chance < self.settings.MIXING_PROB)
        return Draw(z, other_z, mixed, generator.fresh_noise(count))

    def augmented(self, images: Tensor) -> Tensor:
        return self.augmentation(self.reals.with_bars(images) if self.reals else images)

    def judge(self, images: Tensor) -> Tensor:
        return self.discriminator(self.augmented(images))

    def train_discriminator(self, judge: Judge, reals: Tensor, fakes: Tensor) -> Terms:
        real_logits = judge(reals)
        loss = losses.discriminator_loss(real_logits, judge(fakes.detach()))
        terms = self.descend("discriminator", loss_d=loss)
        self.augmentation.observe(real_logits)
        return terms | {"augment_prob": self.augmentation.probability.clone()}

    @torch.no_grad()
    def update_average(self, done: Tensor) -> None:
        """`done` counts the generator's steps, with this one."""
        half_life = (_EMA_RAMP * done).clamp(max=self.settings.EMA_HALF_LIFE)
        weight = 1 - torch.exp2(-1 / half_life)
        for mean, now in zip(self.average.parameters(), self.generator.parameters(), strict=True):
            if now.requires_grad:
                mean.lerp_(now, weight)

    def descend(self, network: str, **terms: Tensor) -> Terms:
        optimizer, total = self.optimizers[network], torch.stack(list(terms.values())).sum()
        total.backward(inputs=[p for group in optimizer.param_groups for p in group["params"]])
        optimizer.step()
        optimizer.zero_grad()
        return {name: term.detach() for name, term in terms.items()}

    def _alternate(self, reals: Tensor, done: Tensor) -> Terms:
        fakes = self.draw(len(reals)).synthesize(self.generator).images
        terms = self.train_discriminator(self.judge, reals, fakes)
        terms |= self.descend("generator", loss_g=losses.generator_loss(self.judge(fakes)))
        self.update_average(done)
        return terms

    def _pay_r1(self, judge: Judge, reals: Tensor) -> Terms:
        penalty = losses.r1_penalty(judge, reals)
        return self.descend("discriminator", r1=self.settings.R1_GAMMA * _R1_PERIOD * penalty)

    def _pay_path_length(self) -> Terms:
        ws = self.draw(self.settings.BATCH_SIZE // 2).latents(self.generator)
        penalty = self.path_penalty(self.generator, ws)
        return self.descend("generator", path=self.settings.PATH_WEIGHT * _PATH_PERIOD * penalty)

    def _adam(self, network: nn.Module, penalty_period: int) -> optim.Optimizer:
        # A penalty's own updates add steps, which StyleGAN2 makes up for in this way.
        share = penalty_period / (penalty_period + 1) if penalty_period else 1.0
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        return adam(parameters, self.settings.LR * share, (0.0, 0.99**share))


def adam(
    parameters: Iterable[Any], rate: float, betas: tuple[float, float] = (0.0, 0.99)
) -> optim.Optimizer:
    return optim.Adam(parameters, rate, betas, fused=True, capturable=True)
