import torch
from torch import Tensor

from ...ops import kmeans

# The head can stretch an anchor at most fourfold.
MAX_RATIO = 4.0
ENOUGH_RECALL = 0.98


def anchor_matches(sizes: Tensor, anchors: Tensor) -> Tensor:
    """`[K,2]` box sizes and `[A,2]` anchors -> `[A,K]`: whether both sides are within the ratio."""
    ratios = sizes / anchors[:, None]
    return torch.maximum(ratios, 1 / ratios).amax(dim=2) < MAX_RATIO


def anchor_recall(sizes: Tensor, anchors: Tensor) -> float:
    """The share of boxes that some anchor matches. The others are never trained on."""
    return anchor_matches(sizes, anchors.view(-1, 2)).any(dim=0).float().mean().item()


def fit_anchors(sizes: Tensor, anchors: Tensor) -> Tensor:
    """
    Move `[levels,A,2]` anchors towards `[K,2]` box sizes, if they match too few of them.

    This is K-means on log-sizes, started from the present anchors, where YOLOv5 starts afresh. Each
    anchor so keeps the outputs trained for it, and one that no box is near stays in place: the
    target's objects may well be larger or smaller than any in the source.
    """
    recall = anchor_recall(sizes, anchors)
    if recall > ENOUGH_RECALL:
        return anchors
    start = anchors.view(-1, 2).log()
    fitted = kmeans(sizes.log(), len(start), init=start).centers.exp().view_as(anchors)
    return fitted if anchor_recall(sizes, fitted) > recall else anchors
