from dataclasses import dataclass

import torch
from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.ops import box_convert, box_iou

from .head import FIRST_CLASS, OBJECTNESS

_MAX_CANDIDATES = 30_000
VOTER_IOU = 0.6
_VOTES_AT_ONCE = 256  # bounds the memory in crowded images


@dataclass(frozen=True)
class DetectionSelector:
    """Thresholding and per-class non-maximum suppression."""

    score_thresh: float
    nms_thresh: float
    max_detections: int
    box_voting: bool = False
    multi_label: bool = True  # report a box for every class above the threshold, not only its best

    def __call__(self, decoded: Tensor, image_size: tuple[int, int]) -> Instances:
        """One image's `[slots,5+C]` -> its detections, best first and not clipped."""
        decoded = decoded[decoded[:, OBJECTNESS] > self.score_thresh]
        scores = decoded[:, OBJECTNESS, None] * decoded[:, FIRST_CLASS:]
        candidates = scores > self.score_thresh
        if not self.multi_label:
            candidates &= scores == scores.amax(dim=1, keepdim=True)
        slots, classes = candidates.nonzero(as_tuple=True)
        scores, best = scores[slots, classes].topk(min(len(slots), _MAX_CANDIDATES))
        boxes, classes = box_convert(decoded[slots[best], :4], "cxcywh", "xyxy"), classes[best]
        keep = batched_nms(boxes, scores, classes, self.nms_thresh)[: self.max_detections]
        return Instances(
            image_size,
            pred_boxes=Boxes(
                _voted(boxes, scores, classes, keep) if self.box_voting else boxes[keep]
            ),
            scores=scores[keep],
            pred_classes=classes[keep],
        )


def _voted(boxes: Tensor, scores: Tensor, classes: Tensor, keep: Tensor) -> Tensor:
    """
    Each kept box as the mean of its class's candidates near it, by their squared scores (after
    Gidaris and Komodakis, 2015). Several slots find each object, and their errors partly cancel.
    """
    voted = []
    for part in keep.split(_VOTES_AT_ONCE):
        voters = (box_iou(boxes[part], boxes) > VOTER_IOU) & (classes[part, None] == classes)
        voters.scatter_(1, part[:, None], True)  # a box of no area does not overlap itself
        weights = torch.where(voters, scores / scores[part, None], 0).square()
        voted.append(weights @ boxes / weights.sum(1, keepdim=True))
    return torch.cat(voted)
