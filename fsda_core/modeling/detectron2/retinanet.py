from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from detectron2.modeling.meta_arch.dense_detector import permute_to_N_HWA_K
from detectron2.structures import Boxes, pairwise_iou
from torch import Tensor, nn

from ...data.targets import Targets
from ...inference import Selection
from .wrapper import Detectron2Detector, weighing_gradient


class RetinaNetDetector(Detectron2Detector):
    COUNT_KEY = "MODEL.RETINANET.NUM_CLASSES"

    def __init__(self, cfg: CfgNode) -> None:
        own = cfg.MODEL.RETINANET
        selection = Selection(
            own.SCORE_THRESH_TEST,
            own.NMS_THRESH_TEST,
            cfg.TEST.DETECTIONS_PER_IMAGE,
            max_candidates=own.TOPK_CANDIDATES_TEST * len(own.IN_FEATURES),
            prediction_iou=own.NMS_THRESH_TEST,
        )
        super().__init__(cfg, selection)

    def head_inputs(self, features: dict[str, Tensor]) -> list[Tensor]:
        return [features[name] for name in self.model.head_in_features]

    def decode(self, features: dict[str, Tensor], size: Sequence[int]) -> tuple[Tensor, Tensor]:
        logits, deltas, anchors = self._outputs(features)
        boxes = self.model.box2box_transform.apply_deltas(
            deltas.flatten(0, 1), anchors.tensor.repeat(deltas.shape[0], 1)
        )
        return boxes.view_as(deltas), logits.sigmoid()

    def losses(self, features: dict[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        """Detectron2's own, with the weights on the outputs' gradients."""
        logits, deltas, anchors = self._outputs(features)
        labels, boxes = self.model.label_anchors([anchors], targets.instances())
        taught = torch.stack(labels).masked_fill(targets.image_weights[:, None] == 0, -1)
        on_object = ((taught >= 0) & (taught < len(self.classes)))[..., None]
        nearest = torch.stack([pairwise_iou(Boxes(x), anchors).argmax(0) for x in targets.boxes])
        class_weights, box_weights = (
            x.gather(1, nearest)[..., None] for x in (targets.class_weights, targets.box_weights)
        )
        allowed = targets.open_classes(anchors.get_centers())
        class_weights = class_weights.where(on_object, 1 if allowed is None else (~allowed).float())
        logits = weighing_gradient(logits, class_weights)
        deltas = weighing_gradient(deltas, box_weights)
        return self.model.losses([anchors], [logits], list(taught), [deltas], boxes)

    def class_rows(self) -> dict[nn.Parameter, Tensor]:
        outputs, layer = torch.arange(len(self.classes)), self.model.head.cls_score
        return {p: outputs.repeat(len(p) // len(outputs)) for p in layer.parameters()}

    def _outputs(self, features: dict[str, Tensor]) -> tuple[Tensor, Tensor, Boxes]:
        """`[N,P,C]` logits, `[N,P,4]` deltas and P anchors."""
        maps = self.head_inputs(features)
        logits, deltas = (
            torch.cat([permute_to_N_HWA_K(level, width) for level in levels], dim=1).float()
            for levels, width in zip(self.model.head(maps), (len(self.classes), 4), strict=True)
        )
        return logits, deltas, Boxes.cat(self.model.anchor_generator(maps))
