import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from detectron2.structures import Instances
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert

from ...data.sample import Unlabelled, unlabelled_masks
from ...devices import send
from .assignment import assign
from .head import FIRST_CLASS, OBJECTNESS, YoloHead, decode_boxes

_LEVEL_BALANCE = (4.0, 1.0, 0.4)
_MIN_SIDE = 1e-3  # pixels; CIoU divides by the predicted height
_EPSILON = 1e-7


class _Targets(NamedTuple):
    """The K boxes of a batch."""

    image: Tensor  # these three are on the CPU
    boxes: Tensor  # centre x, centre y, width, height
    classes: Tensor
    box_weight: Tensor
    class_weight: Tensor
    objectness_weight: Tensor


@dataclass(frozen=True)
class YoloLoss:
    """
    YOLOv5's three losses, as means over the batch.

    Two optional `Instances` fields weigh single boxes: `gt_box_weight` in regression, and
    `gt_cls_weight` in classification. With one class there is no class loss, and telling object
    from background is the classification, so `gt_cls_weight` then applies to objectness.
    """

    box_weight: float
    objectness_weight: float
    class_weight: float

    def __call__(
        self,
        head: YoloHead,
        logits: Sequence[Tensor],
        instances: Sequence[Instances],
        image_weights: Tensor | None = None,
        unlabelled: Sequence[Unlabelled | None] = (),
    ) -> dict[str, Tensor]:
        """
        Args:
            logits: the head's output.
            instances: best left on the CPU.
            image_weights: `[N]`; an image with weight 0 teaches nothing, not even background.
            unlabelled: for each image. A slot there whose best class is one of those is not taught
                as background.
        """
        if image_weights is None:
            image_weights = logits[0].new_ones(len(instances))
        targets = _gather(instances, image_weights, head.num_classes)
        levels = zip(logits, head.cpu_anchors, head.strides, strict=True)
        box, objectness, classes = torch.stack(
            [_level_losses(*level, targets, image_weights, unlabelled) for level in levels], dim=1
        )
        balance = send(torch.tensor(_LEVEL_BALANCE), objectness.device)
        losses = {
            "loss_box": self.box_weight * box.sum(),
            "loss_obj": self.objectness_weight * (balance * objectness).sum(),
        }
        if head.num_classes > 1:
            losses["loss_cls"] = self.class_weight * classes.sum()
        return losses


def _gather(instances: Sequence[Instances], image_weights: Tensor, num_classes: int) -> _Targets:
    device = image_weights.device

    def weights(field: str) -> Tensor:
        if not any(x.has(field) for x in instances):
            return image_weights.new_ones(len(image))
        given = (x.get(field) if x.has(field) else torch.ones(len(x)) for x in instances)
        return torch.cat([send(weight, device) for weight in given])

    image = torch.repeat_interleave(torch.tensor([len(x) for x in instances]))
    image_weight, class_weight = image_weights[send(image, device)], weights("gt_cls_weight")
    boxes = torch.cat([x.gt_boxes.tensor for x in instances]).cpu()
    return _Targets(
        image=image,
        boxes=box_convert(boxes, "xyxy", "cxcywh"),
        classes=torch.cat([x.gt_classes for x in instances]).cpu(),
        box_weight=weights("gt_box_weight") * image_weight,
        class_weight=class_weight * image_weight,
        objectness_weight=class_weight if num_classes == 1 else torch.ones_like(class_weight),
    )


def _level_losses(
    logits: Tensor,
    anchors: Tensor,
    stride: int,
    targets: _Targets,
    image_weights: Tensor,
    unlabelled: Sequence[Unlabelled | None],
) -> Tensor:
    """One level's box, objectness and class losses, as a tensor of three."""
    _, num_anchors, height, width, _ = logits.shape
    box, anchor, cell = assign(targets.boxes, anchors, stride, (height, width))
    indices = torch.stack([box, targets.classes[box], targets.image[box], anchor, *cell.T])
    geometry = torch.cat([targets.boxes[box], anchors[anchor], cell], dim=1)
    box, classes, image, anchor, column, row = send(indices, logits.device)
    truth, anchor_sizes, cell = send(geometry, logits.device).split([4, 2, 2], dim=1)
    matched = logits[image, anchor, row, column]
    box_losses = complete_iou_loss(decode_boxes(matched[:, :4], cell, anchor_sizes, stride), truth)

    class_logits = matched[:, FIRST_CLASS:]
    one_hot = torch.zeros_like(class_logits).scatter_(1, classes[:, None], 1.0)
    class_losses = F.binary_cross_entropy_with_logits(class_logits, one_hot, reduction="none")

    objectness_loss = _objectness_loss(
        logits[..., OBJECTNESS],
        slot=((image * num_anchors + anchor) * height + row) * width + column,
        quality=(1 - box_losses.detach()).clamp(min=0),
        weight=targets.objectness_weight[box],
        image_weights=image_weights,
        background=_background_weights(logits, stride, unlabelled),
    )
    box_loss = _weighted_mean(box_losses, targets.box_weight[box])
    class_loss = _weighted_mean(class_losses.mean(1), targets.class_weight[box])
    return torch.stack([box_loss, objectness_loss, class_loss])


def complete_iou_loss(predicted: Tensor, truth: Tensor) -> Tensor:
    """
    `[M,4]` centres and sizes -> `[M]`: 1 - CIoU. torchvision's has the same values, but selects by
    a mask, which waits for the GPU.
    """
    (centre, size), (true_centre, true_size) = predicted.chunk(2, dim=1), truth.chunk(2, dim=1)
    size, gap = size.clamp(min=_MIN_SIDE), (centre - true_centre).abs()
    both = size + true_size
    overlap = (both / 2 - gap).minimum(size.minimum(true_size))  # negative between boxes
    shared_sides, enclosing_sides = overlap.clamp(min=0), both - overlap
    shared, area, true_area = (x[:, 0] * x[:, 1] for x in (shared_sides, size, true_size))
    iou = shared / (area + true_area - shared + _EPSILON)
    distance = gap.square().sum(1) / (enclosing_sides.square().sum(1) + _EPSILON)
    shape = (2 / math.pi * (torch.atan2(*true_size.T) - torch.atan2(*size.T))).square()
    return 1 - iou + distance + shape * (shape / (1 - iou + shape + _EPSILON)).detach()


def _background_weights(
    logits: Tensor, stride: int, unlabelled: Sequence[Unlabelled | None]
) -> Tensor | float:
    """`[N,slots]`, or 1 for all."""
    if not any(unlabelled):
        return 1.0
    rows, columns = (stride * (torch.arange(n) + 0.5) for n in logits.shape[2:4])
    centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1)
    covered, classes = unlabelled_masks(unlabelled, centres, logits.shape[4] - FIRST_CLASS)
    best = logits[..., FIRST_CLASS:].argmax(-1)
    open_class = send(classes, logits.device).gather(1, best.flatten(1)).view_as(best)
    return (~(send(covered, logits.device)[:, None] & open_class)).flatten(1).float()


def _objectness_loss(
    logits: Tensor,
    slot: Tensor,
    quality: Tensor,
    weight: Tensor,
    image_weights: Tensor,
    background: Tensor | float,
) -> Tensor:
    """
    Args:
        logits: `[N,A,H,W]`.
        slot, quality, weight: for each match, its flat index into `logits`, its CIoU and its box's
            weight.
        background: the weights of the slots that have no match.
    """
    logits = logits.flatten(1)

    def best_per_slot(values: Tensor) -> Tensor:
        best = logits.new_zeros(logits.numel()).scatter_reduce(0, slot, values, "amax")
        return best.view_as(logits)

    # Where boxes share a slot, YOLOv5 keeps whichever was written last. The best is deterministic.
    target = best_per_slot(quality * (weight > 0))
    positive, kept = best_per_slot(torch.ones_like(weight)), best_per_slot(weight)
    # A masked slot is left out, not taught as background. The kept ones take over its share,
    # or the background would outweigh them and all scores would sink.
    boost = (image_weights @ positive.sum(1)) / (image_weights @ kept.sum(1)).clamp(min=1e-6)
    slot_weights = torch.where(positive > 0, kept * boost, background)
    losses = F.binary_cross_entropy_with_logits(logits, target, slot_weights, reduction="none")
    return _weighted_mean(losses.mean(1), image_weights)


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)
