"""Detectron2's Faster R-CNN, with a weight for each box and with ignored regions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from detectron2.config import CfgNode
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ...data.targets import Targets
from ...errors import UserError
from ...inference import Selection
from .wrapper import Detectron2Detector, weighing_gradient


class RCNNDetector(Detectron2Detector):
    """
    The weights apply in the box head. The proposal network learns from every box, since an object
    that it does not propose is lost. It learns no background in an ignored region.
    """

    COUNT_KEY = "MODEL.ROI_HEADS.NUM_CLASSES"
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
        self._shares_boxes = cfg.MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG
        predictor = getattr(self.model.roi_heads, "box_predictor", None)
        self._weighs_boxes = type(predictor) is FastRCNNOutputLayers
        if self._weighs_boxes:
            predictor.__class__ = _WeightedOutputLayers  # its weights and their names stay

    def decode(self, features: dict[str, Tensor], size: Sequence[int]) -> tuple[Tensor, Tensor]:
        """A box for each proposal and class that scores above the threshold."""
        for layer in self.model.roi_heads.modules():
            if isinstance(layer, FastRCNNOutputLayers):
                layer.test_score_thresh = self.selection.threshold
        sizes = ImageList(torch.empty(0), [tuple(size)] * len(next(iter(features.values()))))
        proposals, _ = self.model.proposal_generator(sizes, features, None)
        found, _ = self.model.roi_heads(sizes, features, proposals, None)
        boxes = [x.pred_boxes.tensor for x in found]
        scores = [F.one_hot(x.pred_classes, len(self.classes)) * x.scores[:, None] for x in found]
        return pad_sequence(boxes, batch_first=True), pad_sequence(scores, batch_first=True).float()

    def losses(self, features: dict[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        weights = torch.stack([targets.class_weights, targets.box_weights])
        if not self._weighs_boxes and (weights != 1).any():
            raise UserError(
                "Masking needs ROI heads with one FastRCNNOutputLayers. Pass ASYFOD.MASKING none."
            )
        kept = targets.image_weights.nonzero()[:, 0]
        taken = kept if len(kept) else kept.new_zeros(1)  # every process must send a gradient
        features = {name: feature[taken] for name, feature in features.items()}
        truth = (targets := targets.rows(taken)).instances()
        sizes = ImageList(torch.empty(0), [image.image_size for image in truth])
        with self._sparing_anchors(features, targets):
            proposals, proposal_losses = self.model.proposal_generator(sizes, features, truth)
        if self._weighs_boxes:
            self.model.roi_heads.box_predictor.targets = targets
        else:
            proposals = [
                _outside(x, targets.rows(slice(i, i + 1))) for i, x in enumerate(proposals)
            ]
        _, box_head_losses = self.model.roi_heads(sizes, features, proposals, truth)
        losses = proposal_losses | box_head_losses
        return {name: loss * bool(len(kept)) for name, loss in losses.items()}

    def class_rows(self) -> dict[nn.Parameter, Tensor]:
        rows: dict[nn.Parameter, Tensor] = {}
        outputs = torch.arange(len(self.classes))
        for layers in self.model.roi_heads.modules():
            if isinstance(layers, FastRCNNOutputLayers):
                scores = F.pad(outputs, (0, 1), value=-1)
                rows |= dict.fromkeys(layers.cls_score.parameters(), scores)
                if not self._shares_boxes:
                    rows |= dict.fromkeys(
                        layers.bbox_pred.parameters(), outputs.repeat_interleave(4)
                    )
        return rows

    @contextmanager
    def _sparing_anchors(self, features: dict[str, Tensor], targets: Targets) -> Iterator[None]:
        """Before the proposal network samples its anchors, mark those in ignored regions."""
        network = self.model.proposal_generator
        anchors = Boxes.cat(network.anchor_generator([features[x] for x in network.in_features]))
        allowed, matcher = targets.open_classes(anchors.get_centers()), network.anchor_matcher
        if allowed is not None:
            spared = iter(allowed.any(2))

            def match(overlaps: Tensor) -> tuple[Tensor, Tensor]:  # of one image after another
                boxes, labels = matcher(overlaps)
                return boxes, labels.masked_fill(next(spared) & (labels == 0), -1)

            network.anchor_matcher = match
        try:
            yield
        finally:
            network.anchor_matcher = matcher


class _WeightedOutputLayers(FastRCNNOutputLayers):
    """Detectron2 hands each `gt_` field of a box on to the proposals that match it."""

    targets: Targets  # of the step

    def losses(
        self, predictions: tuple[Tensor, Tensor], proposals: list[Instances]
    ) -> dict[str, Tensor]:
        scores, deltas = (x.float() for x in predictions)
        classes = torch.cat([image.gt_classes for image in proposals])
        on_object = classes < self.num_classes
        deltas = weighing_gradient(deltas, _weights(proposals, "gt_box_weight", on_object)[:, None])
        losses = super().losses((scores, deltas), proposals)
        # A proposal in an ignored region may find the region's classes as well as the background.
        right = F.one_hot(classes, self.num_classes + 1).bool()
        centres = [image.proposal_boxes.get_centers() for image in proposals]
        if (allowed := self.targets.open_classes(pad_sequence(centres, True))) is not None:
            allowed = torch.cat([x[: len(own)] for x, own in zip(allowed, centres, strict=True)])
            right[:, :-1] |= allowed & ~on_object[:, None]
        each = scores.logsumexp(1) - scores.masked_fill(~right, -torch.inf).logsumexp(1)
        total = (_weights(proposals, "gt_cls_weight", on_object) * each).sum()
        return losses | {
            "loss_cls": self.loss_weight.get("loss_cls", 1) * total / max(len(each), 1)
        }


def _outside(proposals: Instances, targets: Targets) -> Instances:
    """For other heads: one image's proposals, without those in its ignored regions."""
    allowed = targets.open_classes(proposals.proposal_boxes.get_centers())
    return proposals if allowed is None else proposals[~allowed[0].all(1)]


def _weights(proposals: Sequence[Instances], field: str, on_object: Tensor) -> Tensor:
    """
    1 for the background. The objects' sum to their count, or the background would outweigh the
    kept ones and all scores would sink.
    """
    given = [x.get(field) if x.has(field) else x.gt_classes.new_ones(len(x)) for x in proposals]
    weights = torch.cat(given) * on_object
    return torch.where(on_object, weights * on_object.sum() / weights.sum().clamp(min=1e-6), 1.0)
