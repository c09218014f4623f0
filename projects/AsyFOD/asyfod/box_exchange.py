"""AcroFOD's box-level augmentation: objects of one class swap their pixels."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from fsda_core.data.collage import Collage, Dice, area, centres, clipped, sides, twice

_ASPECT_QUOTIENTS = (0.5, 1.5)
_MAX_COVER = 0.3
_MOST_PAIRS = 32  # in one image


def exchange_boxes(images: Collage, mode: str, dice: Dice) -> Collage:
    """
    Swap pairs of similarly shaped boxes, each as `mask * incoming + (1 - mask) * original`. AcroFOD
    draws pairs one after another; here a box is in at most one, so that all swap at once.

    Boxes and classes stay. A domain belongs to the object, so it moves with the pixels wherever the
    incoming object outweighs the original one.

    Args:
        mode: the mask. "direct": 1. "mixture": one Beta(8, 8) draw a pair. "gaussian": a bell on
            the box's centre.
    """
    labels, count = images.labels, len(images)
    shown = labels.shown()
    labels = labels.packed(shown, max(int(shown.sum(1).max()), 2 * _MOST_PAIRS))
    places, swapped = _draw_pairs(labels.visible, labels.classes, labels.objects(), dice)
    own = labels.take(places)
    partners = labels.take(places.view(count, -1, 2).flip(2).flatten(1))
    scale = (sides(own.visible) / sides(partners.visible)).nan_to_num(1, 1, 1)
    incoming = partners.moved(scale, own.visible[..., :2] - partners.visible[..., :2] * scale)

    peaks = torch.ones(count, _MOST_PAIRS)
    peaks = (dice.near_half(*peaks.shape) if mode == "mixture" else peaks).repeat_interleave(2, 1)
    mean_mask, outline = peaks, own.visible
    if mode == "gaussian":
        # As a share of the box. The spread grows faster than the box, so small ones barely change.
        sigma = (2 * area(own.visible) / math.pi).sqrt() / (images.sizes.amax(1, keepdim=True) / 2)
        spread = sigma[..., None] * sides(own.visible)
        outline = twice(centres(own.visible)) + torch.cat([-spread, spread], dim=2)
        mean_mask = 2 * math.pi * (sigma * (1 / (math.sqrt(8) * sigma)).erf()).square()
    sheet = incoming._replace(outline=outline, visible=own.visible, opacity=peaks).only(swapped)
    domains = own.domains.where(~swapped | (mean_mask <= 0.5), partners.domains)
    return replace(
        images,
        sheets=(*images.sheets, sheet),
        fades=(*images.fades, _bell if mode == "gaussian" else None),
        labels=labels._replace(domains=labels.domains.scatter(1, places, domains)),
    )


def _bell(x: Tensor, y: Tensor) -> Tensor:
    return (-(x.square() + y.square()) / 2).exp()


def _draw_pairs(
    boxes: Tensor, classes: Tensor, objects: Tensor, dice: Dice
) -> tuple[Tensor, Tensor]:
    """`[N,2P]` places, of which each two in a row are a pair, and whether that is suitable."""
    usable = objects & _covers_little(boxes, objects)
    aspects = (sides(boxes)[..., 0] / sides(boxes)[..., 1]).nan_to_num(1, 1, 1).clamp(0.01, 100)
    # By class, and loosely by shape, so that most neighbours suit each other.
    rank = 100 * classes + aspects.log() + dice.normal(0.2, *aspects.shape)
    pairs = rank.where(usable, math.inf).argsort(1)[:, : usable.shape[1] // 2 * 2]
    (usable_a, usable_b), (class_a, class_b), (aspect_a, aspect_b) = (
        x.gather(1, pairs).unflatten(1, (-1, 2)).unbind(2) for x in (usable, classes, aspects)
    )
    quotients, (low, high) = aspect_a / aspect_b, _ASPECT_QUOTIENTS
    suitable = usable_a & usable_b & (class_a == class_b) & (low <= quotients) & (quotients <= high)
    chosen = (suitable + dice.uniform(0, 0.5, *suitable.shape)).topk(_MOST_PAIRS).indices
    places = pairs.unflatten(1, (-1, 2)).take_along_dim(chosen[..., None], dim=1).flatten(1)
    return places, suitable.gather(1, chosen).repeat_interleave(2, 1)


def _covers_little(boxes: Tensor, objects: Tensor) -> Tensor:
    """`[N,K]`: whether a box covers little of every other, so that repainting it spoils none."""
    covered = area(clipped(boxes[:, None], boxes[:, :, None])) >= _MAX_COVER * area(boxes)[:, None]
    return (covered & objects[:, None]).sum(2) <= 1  # itself
