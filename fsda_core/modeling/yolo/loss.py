"""Shapes as in head.py, with M possible matches in an image. Coordinates come first: `[2,...]`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ...data.targets import Targets
from .assignment import assign
from .head import FIRST_CLASS, OBJECTNESS, YoloHead, decode_boxes, grid_cells

_LEVEL_BALANCE = (4.0, 1.0, 0.4)
_MIN_SIDE = 1e-3  # pixels; CIoU divides by the predicted height
_EPSILON = 1e-7


@dataclass(frozen=True)
class YoloLoss:
    """
    YOLOv5's three losses, as means over the batch.

    With one class there is no class loss, and telling object from background is the
    classification, so a box's class weight then applies to objectness. A slot in an ignored region
    whose best class is one of the region's is not taught as background.
    """

    box_weight: float
    objectness_weight: float
    class_weight: float

    def __call__(
        self, head: YoloHead, logits: Sequence[Tensor], targets: Targets
    ) -> dict[str, Tensor]:
        """`logits` are the head's output."""
        levels = zip(logits, head.anchors, head.strides, _LEVEL_BALANCE, strict=True)
        box, objectness, classes = torch.stack(
            [_level_losses(*level, targets) for level in levels]
        ).sum(0)
        losses = {
            "loss_box": self.box_weight * box,
            "loss_obj": self.objectness_weight * objectness,
        }
        if head.num_classes > 1:
            losses["loss_cls"] = self.class_weight * classes
        return losses


def _level_losses(
    logits: Tensor, anchors: Tensor, stride: int, balance: float, targets: Targets
) -> Tensor:
    """One level's box, objectness and class losses, as a tensor of three."""
    _, _, height, width, fields = logits.shape
    near, far = (targets.boxes * targets.valid[..., None]).movedim(2, 0).contiguous().chunk(2)
    centres, sizes = (near + far) / 2, far - near
    slots, cells, counts = assign(centres, sizes, anchors, stride, (height, width))
    # [5+C,N,A,3,K]. Whatever is of a box broadcasts to that from [N,1,1,K].
    matched = logits.movedim(4, 0).flatten(2).gather(2, slots.flatten(1).expand(fields, -1, -1))
    matched = matched.view(fields, *slots.shape)
    centres, sizes, classes, box_weights, class_weights = (
        x[..., None, None, :]
        for x in (centres, sizes, targets.classes, targets.box_weights, targets.class_weights)
    )
    taught = counts * targets.image_weights[:, None, None, None]

    predicted = decode_boxes(matched[:4], cells, anchors.T[:, None, :, None, None], stride)
    box_losses = complete_iou_loss(*predicted, centres, sizes)
    class_loss, is_match = box_losses.new_zeros(()), (counts > 0).float()
    if not (one_class := fields == FIRST_CLASS + 1):
        class_logits = matched[FIRST_CLASS:]
        right = class_logits.gather(0, classes.expand_as(slots)[None])[0]
        # The mean binary cross-entropy against a one-hot target.
        class_losses = (F.softplus(class_logits).sum(0) - right) / len(class_logits)
        class_loss = _weighted_mean(class_losses, taught * class_weights)
    objectness_loss = _objectness_loss(
        logits[..., OBJECTNESS].flatten(1),
        slots.flatten(1),
        is_match.flatten(1),
        quality=(1 - box_losses.detach()).clamp(min=0).flatten(1),
        weight=(is_match * class_weights if one_class else is_match).flatten(1),
        image_weights=targets.image_weights,
        background=_background_weights(logits, stride, targets),
    )
    box_loss = _weighted_mean(box_losses, taught * box_weights)
    return torch.stack([box_loss, balance * objectness_loss, class_loss])


def complete_iou_loss(
    centre: Tensor, size: Tensor, true_centre: Tensor, true_size: Tensor
) -> Tensor:
    """
    Four `[2,...]` -> `[...]`: 1 - CIoU. torchvision's has the same values, but selects by a mask,
    which waits for the GPU.
    """
    size, gap = size.clamp(min=_MIN_SIDE), (centre - true_centre).abs()
    both = size + true_size
    overlap = (both / 2 - gap).minimum(size.minimum(true_size))  # negative between boxes
    shared_sides, enclosing_sides = overlap.clamp(min=0), both - overlap
    shared, area, true_area = (torch.mul(*x) for x in (shared_sides, size, true_size))
    iou = shared / (area + true_area - shared + _EPSILON)
    distance = gap.square().sum(0) / (enclosing_sides.square().sum(0) + _EPSILON)
    shape = (2 / math.pi * (torch.atan2(*true_size) - torch.atan2(*size))).square()
    return 1 - iou + distance + shape * (shape / (1 - iou + shape + _EPSILON)).detach()


def _background_weights(logits: Tensor, stride: int, targets: Targets) -> Tensor | float:
    """`[N,slots]`, or 1 for all."""
    centres = stride * (grid_cells(logits).flatten(1).T + 0.5)
    if (open_classes := targets.open_classes(centres)) is None:
        return 1.0
    best = logits[..., FIRST_CLASS:].argmax(-1).flatten(2)
    return (~open_classes.mT.gather(1, best)).flatten(1).float()


def _objectness_loss(
    logits: Tensor,
    slots: Tensor,
    is_match: Tensor,
    quality: Tensor,
    weight: Tensor,
    image_weights: Tensor,
    background: Tensor | float,
) -> Tensor:
    """
    Args:
        logits: `[N,slots]`.
        slots, is_match, quality, weight: `[N,M]`. For each possible match, its index into `logits`,
            whether it is one, its CIoU, and its box's weight or 0.
        background: the weights of the slots that have no match.
    """
    # Where boxes share a slot, YOLOv5 keeps whichever was written last. The best is deterministic.
    values = torch.stack([quality * (weight > 0), is_match, weight])
    target, positive, kept = logits.new_zeros(3, *logits.shape).scatter_reduce_(
        2, slots.expand_as(values), values, "amax"
    )
    # A masked slot is left out, not taught as background. The kept ones take over its share,
    # or the background would outweigh them and all scores would sink.
    boost = (image_weights @ positive.sum(1)) / (image_weights @ kept.sum(1)).clamp(min=1e-6)
    slot_weights = torch.where(positive > 0, kept * boost, background)
    losses = F.binary_cross_entropy_with_logits(logits, target, slot_weights, reduction="none")
    return _weighted_mean(losses.mean(1), image_weights)


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)
