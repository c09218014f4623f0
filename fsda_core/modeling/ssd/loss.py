"""Shapes: N images of K padded boxes, P priors, C classes. Output 0 is the background."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...data.collage import area, centres
from ...data.targets import Targets
from .priors import BOX_CODING

_MATCH_IOU = 0.5
_NEGATIVES_PER_POSITIVE = 3


def multibox_loss(
    logits: Tensor, deltas: Tensor, priors: Tensor, targets: Targets
) -> dict[str, Tensor]:
    """
    `logits` are `[N,P,1+C]` and `deltas` `[N,P,4]`. An unmatched prior in an ignored region may
    find the region's classes as well as the background.
    """
    box, positive = _match(priors, targets)
    labels = (targets.classes.gather(1, box) + 1) * positive
    boxes = targets.boxes.take_along_dim(box[..., None], dim=1).where(positive[..., None], priors)
    taught = positive * targets.image_weights[:, None]
    # Masks multiply, as selecting by one would wait for the GPU.
    errors = F.smooth_l1_loss(deltas, _encoded(boxes, priors), reduction="none")
    box_loss = (errors.sum(2) * taught * targets.box_weights.gather(1, box)).sum()

    losses = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
    losses = losses.view_as(labels)
    if (allowed := targets.open_classes(centres(priors))) is not None:
        right = logits.masked_fill(F.pad(~allowed, (1, 0)), -torch.inf)
        losses = torch.where(positive, losses, logits.logsumexp(2) - right.logsumexp(2))
    hardest_first = losses.masked_fill(positive, 0).sort(dim=1, descending=True).values
    # In SSD an image without objects teaches nothing. Here it counts as having one.
    quota = _NEGATIVES_PER_POSITIVE * positive.sum(1, keepdim=True).clamp(min=1)
    mined = (torch.arange(len(priors), device=priors.device) < quota) * targets.image_weights[
        :, None
    ]
    # The kept boxes take over the masked ones' share, or the background would outweigh them.
    kept, count = taught * targets.class_weights.gather(1, box), taught.sum().clamp(min=1)
    of_objects = (losses * kept).sum() / kept.sum().clamp(min=1e-6)
    of_background = (hardest_first * mined).sum() / count
    return {"loss_box": box_loss / count, "loss_cls": of_objects + of_background}


def _encoded(boxes: Tensor, priors: Tensor) -> Tensor:
    """`BOX_CODING.get_deltas` for `[N,P,4]` boxes, without its check on the device."""
    sizes, prior_sizes = (x[..., 2:] - x[..., :2] for x in (boxes, priors))
    shifts = (boxes[..., :2] - priors[..., :2] + (sizes - prior_sizes) / 2) / prior_sizes
    shift_weight, size_weight = BOX_CODING.weights[::2]
    return torch.cat([shift_weight * shifts, size_weight * (sizes / prior_sizes).log()], dim=2)


def _match(priors: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    """`[N,P]`: each prior's box, and whether it has one."""
    x0, y0, x1, y1 = targets.boxes[..., None].unbind(2)
    left, top, right, bottom = priors.T.contiguous()
    shared = (x1.minimum(right) - x0.maximum(left)).clamp_(min=0)
    shared *= (y1.minimum(bottom) - y0.maximum(top)).clamp_(min=0)
    overlaps = shared / (area(targets.boxes)[..., None] + area(priors) - shared)
    # Each box claims its best prior, above any mere overlap. Of two claims, the closer fit wins.
    best, prior = overlaps.max(2, keepdim=True)
    overlaps.scatter_(2, prior, best + 1).mul_(targets.valid[..., None])
    best, box = overlaps.max(1)
    return box, best >= _MATCH_IOU
