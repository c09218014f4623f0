from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from detectron2.modeling.meta_arch.dense_detector import permute_to_N_HWA_K
from torch import Tensor

from ...inference import Selection
from .wrapper import Detectron2Detector


class RetinaNetDetector(Detectron2Detector):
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
        maps = self.head_inputs(features)
        logits, deltas = (
            torch.cat([permute_to_N_HWA_K(level, width) for level in levels], dim=1).float()
            for levels, width in zip(self.model.head(maps), (len(self.classes), 4), strict=True)
        )
        anchors = torch.cat([level.tensor for level in self.model.anchor_generator(maps)])
        boxes = self.model.box2box_transform.apply_deltas(
            deltas.flatten(0, 1), anchors.repeat(deltas.shape[0], 1)
        )
        return boxes.view_as(deltas), logits.sigmoid()
