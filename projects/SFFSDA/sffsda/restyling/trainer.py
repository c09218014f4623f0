import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..stylegan2 import Discriminator, Gan, Generator, losses
from ..stylegan2.generator import Synthesis
from ..stylegan2.layers import Conv
from ..stylegan2.real_images import RealImages
from ..stylegan2.trainer import Draw, GanTrainer, Judge, Terms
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

    def forward(self, images: Tensor) -> Tensor:
        return self.whole(images)

    def patches(self, images: Tensor) -> Tensor:
        return self.patch_head(self.whole.patch_features(images, self.depth))


class RestylingTrainer(GanTrainer):
    """
    Eq. 5. Near a few anchor latents, whole images must look like the targets; elsewhere only their
    patches must, which keeps the generator from collapsing onto them. Without `reals` there is no
    adversarial loss.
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
        super().__init__(settings, generator, judges.to(generator.device), reals)
        anchors = torch.randn(len(reals.records) if reals else 0, generator.z_size)
        self.anchors = anchors.to(generator.device)
        # In these, only the discriminator learns.
        self.warmup_steps = settings.DISCRIMINATOR_WARMUP_STEPS if reals else 0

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

    def step(self, number: int, rng: np.random.Generator) -> Terms:
        settings, learnt = self.settings, number - self.warmup_steps
        near_anchors = self.reals is not None and number % settings.ANCHOR_PERIOD == 0
        inputs = {"reals": self.real_batch(number, rng)} if self.reals else {}
        if learnt < 0:
            terms = self.run(self._warm_up, near_anchors, **inputs)
        else:
            depth = len(self.generator.layers)
            choices = consistency_layers(depth, self.frozen, progress=learnt / settings.STEPS)
            layers = rng.choice(choices, settings.BATCH_SIZE)
            inputs |= {"layers": torch.from_numpy(layers), "done": torch.tensor(learnt + 1.0)}
            terms = self.run(self._restyle, near_anchors, **inputs) | self.path_when_due(number)
        if self.reals is None:
            return terms
        return terms | self.r1_when_due(number, self.judge_for(near_anchors), inputs["reals"])

    def draw_for(self, near_anchors: bool) -> Draw:
        draw = self.draw(self.settings.BATCH_SIZE)
        if not near_anchors:
            return draw
        order = torch.rand_like(self.anchors[:, 0]).argsort()
        chosen = order[torch.arange(len(draw.z), device=order.device) % len(order)]
        z = self.anchors[chosen] + self.settings.ANCHOR_SIGMA * draw.z
        return draw._replace(z=z, other_z=z)

    def judge_for(self, near_anchors: bool) -> Judge:
        return self.judge if near_anchors else self._judge_patches

    def _judge_patches(self, images: Tensor) -> Tensor:
        return self.discriminator.patches(self.augmented(images))

    def _warm_up(self, near_anchors: bool, reals: Tensor) -> Terms:
        with torch.no_grad():
            fakes = self.draw_for(near_anchors).synthesize(self.generator)
        return self.train_discriminator(self.judge_for(near_anchors), reals, fakes.images)

    def _restyle(
        self, near_anchors: bool, layers: Tensor, done: Tensor, reals: Tensor | None = None
    ) -> Terms:
        draw, judge = self.draw_for(near_anchors), self.judge_for(near_anchors)
        fakes = draw.synthesize(self.generator)
        judged, terms = {}, self._guidance(draw, fakes, layers)
        if reals is not None:
            judged = self.train_discriminator(judge, reals, fakes.images)
            terms["loss_g"] = losses.generator_loss(judge(fakes.images))
        terms = self.descend("generator", **terms)
        self.update_average(done)
        return judged | terms

    def _guidance(self, draw: Draw, fakes: Synthesis, layers: Tensor) -> Terms:
        """The generator's losses but the adversarial one."""
        settings, frozen = self.settings, self.frozen
        before = draw.synthesize(self.start.generator)  # the same latents and noise
        distance = distance_consistency(
            before.activations[frozen:], fakes.activations[frozen:], layers - frozen
        )
        terms = {"loss_distance": settings.DISTANCE_WEIGHT * _DISTANCE_SCALE * distance}
        images = self.start.cut(before.images), self.start.cut(fakes.images)
        if settings.LAYOUT_WEIGHT:
            recoloured = torch.einsum("oc,nchw->nohw", self.recolouring, images[0])
            terms["loss_layout"] = settings.LAYOUT_WEIGHT * layout_loss(recoloured, images[1])
        if self.texture_loss:
            terms["loss_texture"] = settings.TEXTURE_WEIGHT * self.texture_loss(images[1])
        if self.directions:
            each = torch.stack([direction(*images) for direction in self.directions])
            terms["loss_direction"] = settings.DIRECTION_WEIGHT * each.sum()
        return terms


def _for_resolution(settings: CfgNode, resolution: int) -> CfgNode:
    """The settings are for 256 pixels and more. R1 sums over pixels; small networks are slow."""
    settings, share = settings.clone(), min(1.0, resolution / 256)
    settings.R1_GAMMA *= share**2
    settings.LR /= max(share, 1 / 4)
    return settings


def freeze_coarse_layers(generator: Generator, setting: int) -> int:
    """Freeze the first styled layers with their ToRGB and all before them. Returns how many."""
    default = 5 if generator.resolution >= 256 else 3  # those below 32 pixels, or below 16
    count = min(default, len(generator.layers) - 1) if setting < 0 else setting
    generator.requires_grad_(count == 0)
    generator.layers[count:].requires_grad_(True)
    generator.to_rgb[(count + 1) // 2 :].requires_grad_(True)
    return count
