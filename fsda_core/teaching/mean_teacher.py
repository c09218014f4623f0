"""Learning from unlabelled target images (Tarvainen and Valpola, 2017)."""

from dataclasses import replace

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..data.collage import Collage, Kind
from ..modeling import Detector
from .labeller import DetectorLabeller


class MeanTeacher:
    """
    Labels a batch's unlabelled images. The teacher sees each whole and plain, and the student gets
    it augmented, so it learns to find the teacher's boxes in harder images.

    Nothing is kept between steps, so a resumed run needs only the teacher's weights.
    """

    def __init__(self, cfg: CfgNode, teacher: Detector) -> None:
        """`teacher` is the student's moving average, which the trainer updates in place."""
        self.threshold, self.doubt = cfg.MEAN_TEACHER.SCORE_THRESH, cfg.MEAN_TEACHER.IGNORE_THRESH
        resizing = teacher.resizing.for_scaled_images()
        self.labeller = DetectorLabeller(teacher.for_prediction(self.doubt), resizing)

    @torch.no_grad()
    def __call__(self, plain: Collage, images: Tensor) -> Collage:
        """Confident boxes become labels. The doubtful ones are neither object nor background."""
        sizes = plain.sizes.long().tolist()
        shown = (x[:, :h, :w] for x, (w, h) in zip(images, sizes, strict=True))
        found = self.labeller.label(shown, self.threshold, self.doubt)
        boxes, classes, sure = (
            pad_sequence(list(column), batch_first=True)
            for column in zip(
                *((x.pred_boxes.tensor, x.pred_classes, ~x.ignored) for x in found), strict=True
            )
        )
        labels = plain.sheets[0].take(torch.zeros_like(classes))
        kinds = torch.where(sure, Kind.MODEL_LABELLED, Kind.IGNORED)
        labels = labels._replace(outline=boxes, visible=boxes, classes=classes, kinds=kinds)
        return replace(plain, labels=labels.padded(max(1, boxes.shape[1])))
