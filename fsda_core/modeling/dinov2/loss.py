"""Task-aligned assignment (Feng et al., 2021) and its losses. Shapes as in head.py; K boxes."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...data.collage import area, centres, sides
from ...data.targets import Targets
from .head import BINS, STRIDES, Cells

_CELLS_A_BOX = 10
_IOU_POWER = 6
_GIOU_WEIGHT = 5.0
_LEAST_REACH = STRIDES[0] / 2 + 0.01  # so that even a tiny box holds its nearest cell
_EPSILON = 1e-6


def detection_losses(cells: Cells, targets: Targets) -> dict[str, Tensor]:
    reach = (sides(targets.boxes) / 2).clamp(min=_LEAST_REACH)[..., None]
    near = (cells.centres.T - centres(targets.boxes)[..., None]).abs() < reach
    inside = near[:, :, 0] & near[:, :, 1] & targets.valid[..., None]  # [N,K,P]
    owners, positive, quality = assign(cells, targets, inside)
    truth = targets.boxes.take_along_dim(owners[..., None], 1)

    classes = torch.arange(cells.logits.shape[2], device=owners.device)
    wanted = (targets.classes.gather(1, owners)[..., None] == classes) * quality[..., None]
    # A box's other cells are hard negatives. They fade with it, or a masked box were background.
    around = torch.where(inside, targets.class_weights[..., None], 1.0).amin(1)
    weights = torch.where(positive, targets.class_weights.gather(1, owners), around)[..., None]
    if (open_classes := targets.open_classes(cells.centres)) is not None:
        weights = weights * (positive[..., None] | ~open_classes)
    weights = weights * targets.image_weights[:, None, None]
    class_loss = F.binary_cross_entropy_with_logits(cells.logits, wanted, weights, reduction="sum")

    taught = quality * targets.box_weights.gather(1, owners) * targets.image_weights[:, None]
    iou, spare = _overlaps(cells.boxes, truth)
    distances = torch.cat([cells.centres - truth[..., :2], truth[..., 2:] - cells.centres], dim=2)
    distances = (distances / cells.strides).clamp(0, BINS - 1)
    # Each side is shared between the two bins around it.
    shares = (1 - (distances[..., None] - torch.arange(BINS, device=owners.device)).abs()).relu()
    total = taught.sum().clamp(min=1)
    return {
        "loss_cls": class_loss / (wanted * weights).sum().clamp(min=1),
        "loss_box": _GIOU_WEIGHT * ((1 - iou + spare) * taught).sum() / total,
        "loss_box_bins": -((shares * cells.bins).sum(3).mean(2) * taught).sum() / total,
    }


@torch.no_grad()
def assign(cells: Cells, targets: Targets, inside: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """
    Each box takes the cells `inside` it that already predict it best, and a cell that several take
    goes to the one that it overlaps most.

    Returns:
        `[N,P]` each: a cell's box, whether it has one, and the score that it should give.
    """
    iou = _overlaps(targets.boxes[:, :, None], cells.boxes[:, None])[0] * inside
    scores = cells.logits.sigmoid().mT.take_along_dim(targets.classes[..., None], 1)
    alignment = scores.sqrt() * iou**_IOU_POWER
    best = torch.where(inside, alignment, -1.0).topk(_CELLS_A_BOX, dim=2).indices
    taken = torch.zeros_like(inside).scatter(2, best, True) & inside
    overlap, owners = torch.where(taken, iou, -1.0).max(1)
    taken &= torch.arange(inside.shape[1], device=iou.device)[:, None] == owners[:, None]
    alignment = alignment * taken
    # A box's best cell should score the IoU that its cells reach, and the others less.
    scale = (iou * taken).amax(2, keepdim=True) / alignment.amax(2, keepdim=True).clamp(min=1e-20)
    return owners, overlap >= 0, (alignment * scale).amax(1)


def _overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The IoU, and the share of the enclosing box that neither covers."""
    pairs = list(zip(first.unbind(-1), second.unbind(-1), strict=True))
    low, high = [a.minimum(b) for a, b in pairs], [a.maximum(b) for a, b in pairs]
    shared = (low[2] - high[0]).relu() * (low[3] - high[1]).relu()
    enclosing = (high[2] - low[0]) * (high[3] - low[1]) + _EPSILON
    union = area(first) + area(second) - shared + _EPSILON
    return shared / union, 1 - union / enclosing
