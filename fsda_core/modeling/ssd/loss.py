"""Shapes: N images, P priors, C classes. Output 0 is the background."""

from collections.abc import Sequence

import torch
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor
from torch.nn import functional as F

from .priors import BOX_CODING

_MATCH_IOU = 0.5
_NEGATIVES_PER_POSITIVE = 3


def multibox_loss(
    logits: Tensor,
    deltas: Tensor,
    priors: Tensor,
    instances: Sequence[Instances],
    allowed: Tensor | None = None,
) -> dict[str, Tensor]:
    """
    `logits` are `[N,P,1+C]` and `deltas` `[N,P,4]`. `allowed`, `[N,P,C]`, marks the classes that an
    unmatched prior may find as well as the background.
    """
    labels, boxes = map(torch.stack, zip(*(_match(priors, x) for x in instances), strict=True))
    positive = labels > 0
    # Masks multiply, as selecting by one would wait for the GPU.
    errors = F.smooth_l1_loss(deltas, _encoded(boxes, priors), reduction="none")
    box_loss = (errors.sum(2) * positive).sum()

    losses = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
    losses = losses.view_as(labels)
    if allowed is not None:
        right = logits.masked_fill(F.pad(~allowed, (1, 0)), -torch.inf)
        losses = torch.where(positive, losses, logits.logsumexp(2) - right.logsumexp(2))
    hardest_first = losses.masked_fill(positive, 0).sort(dim=1, descending=True).values
    # In SSD an image without objects teaches nothing. Here it counts as having one.
    quota = _NEGATIVES_PER_POSITIVE * positive.sum(1, keepdim=True).clamp(min=1)
    mined = torch.arange(len(priors), device=priors.device) < quota
    class_loss = (losses * positive).sum() + (hardest_first * mined).sum()
    count = positive.sum().clamp(min=1)
    return {"loss_box": box_loss / count, "loss_cls": class_loss / count}


def _encoded(boxes: Tensor, priors: Tensor) -> Tensor:
    """`BOX_CODING.get_deltas` for `[N,P,4]` boxes, without its check on the device."""
    sizes, prior_sizes = (x[..., 2:] - x[..., :2] for x in (boxes, priors))
    shifts = (boxes[..., :2] - priors[..., :2] + (sizes - prior_sizes) / 2) / prior_sizes
    shift_weight, size_weight = BOX_CODING.weights[::2]
    return torch.cat([shift_weight * shifts, size_weight * (sizes / prior_sizes).log()], dim=2)


def _match(priors: Tensor, image: Instances) -> tuple[Tensor, Tensor]:
    """Each prior's output `[P]` and box `[P,4]`."""
    if len(image) == 0:
        return priors.new_zeros(len(priors), dtype=torch.int64), priors
    overlaps = pairwise_iou(image.gt_boxes, Boxes(priors))
    # Each box claims its best prior, above any mere overlap. Of two claims, the closer fit wins.
    best, prior = overlaps.max(1, keepdim=True)
    overlaps.scatter_(1, prior, best + 1)
    best, box = overlaps.max(0)
    return (image.gt_classes[box] + 1) * (best >= _MATCH_IOU), image.gt_boxes.tensor[box]
