from dataclasses import dataclass

from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances
from torch import Tensor


@dataclass(frozen=True)
class SSDSelector:
    """Thresholding and per-class non-maximum suppression."""

    score_thresh: float
    nms_thresh: float
    candidates_per_class: int
    max_detections: int
    multi_label: bool = True  # report a box for every class above the threshold, not only its best

    def __call__(self, boxes: Tensor, scores: Tensor, side: int) -> Instances:
        """One image's `[P,4]` boxes and `[P,C]` scores -> its detections, best first."""
        if not self.multi_label:
            scores = scores * (scores == scores.amax(1, keepdim=True))
        scores, priors = scores.topk(min(self.candidates_per_class, len(scores)), dim=0)
        places, classes = (scores > self.score_thresh).nonzero(as_tuple=True)
        scores, boxes = scores[places, classes], boxes[priors[places, classes]].clamp(0, side)
        keep = batched_nms(boxes, scores, classes, self.nms_thresh)[: self.max_detections]
        return Instances(
            (side, side),
            pred_boxes=Boxes(boxes[keep]),
            scores=scores[keep],
            pred_classes=classes[keep],
        )
