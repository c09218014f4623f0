from collections.abc import Sequence

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances, pairwise_iou
from torchvision.ops import nms

from fsda_core.data.transforms import PADDING_GREY
from fsda_core.evaluation import detect_image
from fsda_core.modeling import Detector

_MARGINS = (0.0, 0.25, 0.5, 1.0, 1.5)  # on each side, as a share of the image
TRIAL_IMAGES = 16
_SAME_OBJECT_IOU = 0.7
_RIVAL_IOU, _RIVAL_SCORE = 0.5, 0.1


class SourceDetector:
    """
    The source detector's view of generated images. Those are often close-ups, larger than anything
    that it has seen, so each gets the grey margin with which it is surest of the first few.
    """

    def __init__(self, cfg: CfgNode, detector: Detector, trial: Sequence[np.ndarray]) -> None:
        self.cfg, self.classes = cfg, detector.classes
        self.detector, self._with_alternatives = detector.for_prediction(threshold=0.05), detector

        def sureness(margin: float) -> float:
            found = (self._detect(image, margin) for image in trial[:TRIAL_IMAGES])
            return sum(float(boxes.scores.square().sum()) for boxes in found)

        self.margin = max(_MARGINS, key=sureness)

    def __call__(self, image: np.ndarray, threshold: float) -> Instances:
        """One box for each object in a `[H,W,3]` RGB image, best first."""
        found = self._detect(image, self.margin)
        return found[found.scores >= threshold]

    def undisputed(self, image: np.ndarray, found: Instances) -> Instances:
        """Those of `found` that it does not also take for another class."""
        rivals = detect_with_margin(self.cfg, self._with_alternatives, image, self.margin)
        disputes = pairwise_iou(found.pred_boxes, rivals.pred_boxes) > _RIVAL_IOU
        disputes &= found.pred_classes[:, None] != rivals.pred_classes
        return found[~(disputes & (rivals.scores > _RIVAL_SCORE)).any(1)]

    def _detect(self, image: np.ndarray, margin: float) -> Instances:
        found = detect_with_margin(self.cfg, self.detector, image, margin)
        return found[nms(found.pred_boxes.tensor, found.scores, _SAME_OBJECT_IOU)]


def detect_with_margin(
    cfg: CfgNode, detector: Detector, image: np.ndarray, margin: float
) -> Instances:
    """The boxes found with a grey `margin` around `image`, which makes its objects smaller."""
    top, left = (round(margin * side) for side in image.shape[:2])
    padded = np.pad(image, ((top,) * 2, (left,) * 2, (0, 0)), constant_values=PADDING_GREY)
    found = detect_image(cfg, detector, padded)
    boxes = found.pred_boxes
    boxes.tensor -= torch.tensor([left, top] * 2)
    whole = boxes.area()
    boxes.clip(image.shape[:2])
    found = Instances(image.shape[:2], **found.get_fields())
    return found[(boxes.area() > whole / 2) & boxes.nonempty(threshold=1)]
