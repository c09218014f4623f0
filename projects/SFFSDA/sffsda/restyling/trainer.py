import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from fsda_core.devices import send

from ..stylegan2 import Discriminator, Gan, Generator
from ..stylegan2.generator import Synthesis
from ..stylegan2.layers import Conv
from ..stylegan2.real_images import RealImages
from ..stylegan2.trainer import Draw, GanTrainer
from .colours import layout_loss, match_colours
from .direction import DirectionLoss
from .distance import consistency_layers, distance_consistency
from .texture import TextureLoss

# With the loss averaged as it is, the few-shot GAN recipe's weight, which we take for lambda_1 = 1.
_DISTANCE_SCALE = 1000
_STATISTICS_SAMPLES = 64


class TwoJudges(nn.Module):
    """D_img is the whole discriminator; D_patch is a head on its first blocks."""

    def __init__(self, whole: Discriminator) -> None:
        super().__init__()
        self.whole = whole
        # Stride 8, or less in a small network, so that a patch is a small part of the image.
        self.depth = min(3, max(1, len(whole.blocks) - 2))
        self.patch_head = Conv(whole.channels[-1 - self.depth], 1, 3, clamp=None)

    def forward(self, images: Tensor, patches: bool) -> Tensor:
        if patches:
            return self.patch_head(self.whole.patch_features(images, self.depth))
        return self.whole(images)


class RestylingTrainer(GanTrainer):
    """
    Eq. 5. Near a few anchor latents, whole images must look like the targets; elsewhere only their
    patches must, which keeps the generator from collapsing onto them.
    """

    discriminator: TwoJudges

    def __init__(
        self,
        settings: CfgNode,
        seed: int,
        start: Gan,
        reals: RealImages | None,
        directions: Sequence[DirectionLoss],
    ) -> None:
        torch.manual_seed(seed)
        settings = _for_resolution(settings, start.generator.resolution)
        if reals is None:  # a phrase alone pulls more weakly, and would hardly change the look
            settings.LAYOUT_WEIGHT /= 3
        self.start, self.directions = start, directions
        generator = copy.deepcopy(start.generator)
        self.recolouring = torch.eye(3, device=generator.device)
        self.texture_loss = None
        if reals is not None:
            crops = reals.batch(_STATISTICS_SAMPLES, np.random.default_rng(seed))
            targets = start.cut(crops).to(generator.device)
            if settings.TEXTURE_WEIGHT:
                self.texture_loss = TextureLoss(settings.TEXTURE_NETWORK, targets)
            if settings.MATCH_COLOURS:
                batches = start.synthesize(start.latents(len(targets), seed), truncation=1.0)
                generated = torch.cat([batch.images for batch in batches])
                self.recolouring = match_colours(generator, generated, targets)
        self.frozen = freeze_coarse_layers(generator, settings.FROZEN_LAYERS)
        judges = TwoJudges(copy.deepcopy(start.discriminator) or Discriminator(generator.channels))
        # A random discriminator must not be frozen: its features say nothing yet.
        if start.discriminator is None or not settings.FREEZE_DISCRIMINATOR:
            judges.requires_grad_(True)
        else:
            judges.whole.requires_grad_(False).logit.requires_grad_(True)
        super().__init__(settings, seed, generator, judges.to(generator.device), reals)
        self.anchors = torch.randn(len(reals.records) if reals else 0, generator.z_size)
        if reals is not None:
            self.warmup_steps = settings.DISCRIMINATOR_WARMUP_STEPS

    def result(self) -> Gan:
        if self.frozen == 0:
            self.average.estimate_w_avg()
        # With text alone no discriminator has learnt anything.
        judge = self.start.discriminator if self.reals is None else self.discriminator.whole
        return replace(
            self.start,
            generator=self.average,
            discriminator=judge,
            original=self.start.twin.generator,
        )

    @property
    def near_anchors(self) -> bool:
        return self.reals is not None and self.iter % self.settings.ANCHOR_PERIOD == 0

    def draw(self, rng: np.random.Generator) -> Draw:
        draw = super().draw(rng)
        if not self.near_anchors:
            return draw
        chosen = np.resize(rng.permutation(len(self.anchors)), len(draw.z))
        z = send(self.anchors[chosen], draw.z.device) + self.settings.ANCHOR_SIGMA * draw.z
        return draw._replace(z=z, other_z=z)

    def judge(self, images: Tensor) -> Tensor:
        images = self.reals.with_bars(images) if self.reals else images
        return self.discriminator(self.augmentation(images), patches=not self.near_anchors)

    def regularize(
        self, draw: Draw, fakes: Synthesis, rng: np.random.Generator
    ) -> dict[str, Tensor]:
        settings = self.settings
        before = draw.synthesize(self.start.generator)  # the same latents and noise
        progress = (self.iter - self.warmup_steps) / settings.STEPS
        layers = consistency_layers(len(fakes.activations), self.frozen, progress)
        distance = distance_consistency(
            before.activations, fakes.activations, rng.choice(layers, len(draw.z)).tolist()
        )
        terms = {"loss_distance": settings.DISTANCE_WEIGHT * _DISTANCE_SCALE * distance}
        images = self.start.cut(before.images), self.start.cut(fakes.images)
        if settings.LAYOUT_WEIGHT:
            recoloured = torch.einsum("oc,nchw->nohw", self.recolouring, images[0])
            terms["loss_layout"] = settings.LAYOUT_WEIGHT * layout_loss(recoloured, images[1])
        if self.texture_loss:
            terms["loss_texture"] = settings.TEXTURE_WEIGHT * self.texture_loss(images[1])
        if self.directions:
            losses = torch.stack([direction(*images) for direction in self.directions])
            terms["loss_direction"] = settings.DIRECTION_WEIGHT * losses.sum()
        return terms


def _for_resolution(settings: CfgNode, resolution: int) -> CfgNode:
    """The settings are for 256 pixels and more. R1 sums over pixels; small networks are slow."""
    settings, share = settings.clone(), min(1.0, resolution / 256)
    settings.R1_GAMMA *= share**2
    settings.LR /= max(share, 1 / 4)
    return settings


def frozen_layers(generator: Generator, setting: int) -> int:
    """By default, those below 32 pixels, or below 16 in a generator of less than 256."""
    default = 5 if generator.resolution >= 256 else 3
    return min(default, len(generator.layers) - 1) if setting < 0 else setting


def freeze_coarse_layers(generator: Generator, setting: int) -> int:
    """Freeze the first styled layers with their ToRGB and all before them. Returns how many."""
    count = frozen_layers(generator, setting)
    generator.requires_grad_(count == 0)
    generator.layers[count:].requires_grad_(True)
    generator.to_rgb[(count + 1) // 2 :].requires_grad_(True)
    return count
