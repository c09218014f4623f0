from dataclasses import dataclass

from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.ops import box_convert

from .head import FIRST_CLASS, OBJECTNESS

_MAX_CANDIDATES = 30_000


@dataclass(frozen=True)
class DetectionSelector:
    """Thresholding and per-class non-maximum suppression."""

    score_thresh: float
    nms_thresh: float
    max_detections: int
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
            pred_boxes=Boxes(boxes[keep]),
            scores=scores[keep],
            pred_classes=classes[keep],
        )
