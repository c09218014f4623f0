"""Detectron2's Faster R-CNN, with a training step in two halves and a weight for each box."""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from detectron2.structures import ImageList, Instances
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ...data.sample import Unlabelled
from ...errors import UserError
from ...inference import Selection
from ..detector import SplitDetector
from .wrapper import Detectron2Detector

_WEIGHT_FIELDS = ("gt_cls_weight", "gt_box_weight")


class RCNNDetector(Detectron2Detector, SplitDetector):
    """
    The weights apply in the box head. The proposal network learns from every box, since an object
    that it does not propose is lost.
    """

    EXPORTS = False  # Detectron2 picks the proposals image by image, in Python

    def __init__(self, cfg: CfgNode) -> None:
        heads, most = cfg.MODEL.ROI_HEADS, cfg.TEST.DETECTIONS_PER_IMAGE
        iou = heads.NMS_THRESH_TEST
        selection = Selection(heads.SCORE_THRESH_TEST, iou, most, prediction_iou=iou)
        # Every kind of ROI head ends in NMS. With these settings it passes all candidates on.
        cfg = cfg.clone()
        cfg.merge_from_list(["MODEL.ROI_HEADS.NMS_THRESH_TEST", 1.0])
        cfg.merge_from_list(["TEST.DETECTIONS_PER_IMAGE", -1])
        super().__init__(cfg, selection)
        predictor = getattr(self.model.roi_heads, "box_predictor", None)
        self._weighs_boxes = type(predictor) is FastRCNNOutputLayers
        if self._weighs_boxes:
            predictor.__class__ = _WeightedOutputLayers  # its weights and their names stay

    def decode(self, features: dict[str, Tensor], size: Sequence[int]) -> tuple[Tensor, Tensor]:
        """A box for each proposal and class above `MODEL.ROI_HEADS.SCORE_THRESH_TEST`."""
        sizes = ImageList(torch.empty(0), [tuple(size)] * len(next(iter(features.values()))))
        proposals, _ = self.model.proposal_generator(sizes, features, None)
        found, _ = self.model.roi_heads(sizes, features, proposals, None)
        boxes = [x.pred_boxes.tensor for x in found]
        scores = [F.one_hot(x.pred_classes, len(self.classes)) * x.scores[:, None] for x in found]
        return pad_sequence(boxes, batch_first=True), pad_sequence(scores, batch_first=True).float()

    def losses(
        self,
        features: dict[str, Tensor],
        instances: Sequence[Instances],
        image_weights: Tensor | None = None,
        unlabelled: Sequence[Unlabelled | None] = (),
    ) -> dict[str, Tensor]:
        if not self._weighs_boxes and any(x.has(f) for x in instances for f in _WEIGHT_FIELDS):
            raise UserError(
                "Masking needs ROI heads with one FastRCNNOutputLayers. Pass ASYFOD.MASKING none."
            )
        kept = list(range(len(instances)))
        if image_weights is not None:
            kept = image_weights.nonzero()[:, 0].tolist()
        taken = kept or [0]  # every process must send a gradient, if only of zeros
        features = {name: feature[taken] for name, feature in features.items()}
        truth = [instances[index].to(self.device) for index in taken]
        sizes = ImageList(torch.empty(0), [image.image_size for image in truth])
        proposals, proposal_losses = self.model.proposal_generator(sizes, features, truth)
        _, box_head_losses = self.model.roi_heads(sizes, features, proposals, truth)
        return {k: loss * bool(kept) for k, loss in (proposal_losses | box_head_losses).items()}


class _WeightedOutputLayers(FastRCNNOutputLayers):
    """Detectron2 hands each `gt_` field of a box on to the proposals that match it."""

    def losses(
        self, predictions: tuple[Tensor, Tensor], proposals: list[Instances]
    ) -> dict[str, Tensor]:
        losses = super().losses(predictions, proposals)
        scores, deltas = predictions
        classes = torch.cat([image.gt_classes for image in proposals])
        on_object = classes < self.num_classes
        if (weights := _weights(proposals, "gt_cls_weight", on_object)) is not None:
            each = F.cross_entropy(scores, classes, reduction="none")
            losses["loss_cls"] = self.loss_weight.get("loss_cls", 1) * (weights * each).mean()
        if (weights := _weights(proposals, "gt_box_weight", on_object)) is not None:
            # Detectron2 sums this loss itself, so the weights go onto its gradient.
            weighted = deltas.detach() + weights[:, None] * (deltas - deltas.detach())
            losses["loss_box_reg"] = super().losses((scores, weighted), proposals)["loss_box_reg"]
        return losses


def _weights(proposals: Sequence[Instances], field: str, on_object: Tensor) -> Tensor | None:
    """
    1 for the background. The objects' sum to their count, or the background would outweigh the
    kept ones and all scores would sink.
    """
    if not any(image.has(field) for image in proposals):
        return None
    given = [x.get(field) if x.has(field) else x.gt_classes.new_ones(len(x)) for x in proposals]
    weights = torch.cat(given) * on_object
    return torch.where(on_object, weights * on_object.sum() / weights.sum().clamp(min=1e-6), 1.0)
