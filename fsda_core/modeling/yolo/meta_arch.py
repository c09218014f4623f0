from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone
from torch import Tensor, nn

from ...config import require, require_range
from ...data import Dataset
from ...data.collage import PADDING_GREY
from ...data.targets import Targets
from ...inference import Resizing, Selection
from ..detector import Detector, Recipe, in_unit_range
from .anchor_config import anchors_from_config, choose_anchors
from .augmentation import YoloAugmentation
from .head import FIRST_CLASS, YoloHead
from .loss import YoloLoss
from .neck import PathAggregationNeck
from .spec import STRIDES, YoloSpec

COARSEST_STRIDE = max(STRIDES.values())


@META_ARCH_REGISTRY.register()
class YOLOv5(Detector):
    CONFIG_KEYS = (
        "MODEL.TIMM.NAME",
        *(f"MODEL.YOLO.{key}" for key in ("SIZE", "DEPTH", "WIDTH", "LAYOUT", "ACTIVATION")),
        *(f"MODEL.YOLO.{key}" for key in ("ANCHORS", "SCORE_THRESH_TEST", "NMS_THRESH_TEST")),
        "MODEL.YOLO.BOX_VOTING",
    )

    @configurable
    def __init__(
        self,
        *,
        classes: Sequence[str],
        backbone: Backbone,
        neck: PathAggregationNeck,
        head: YoloHead,
        loss: YoloLoss,
        resizing: Resizing,
        selection: Selection,
    ) -> None:
        super().__init__(classes, resizing, selection)
        self.backbone = backbone
        self.neck = neck
        self.head = head
        self.loss = loss

    @classmethod
    def check_config(cls, cfg: CfgNode) -> None:
        side = cfg.INPUT.MAX_SIZE_TRAIN
        require(cfg, "INPUT.MAX_SIZE_TRAIN", side % COARSEST_STRIDE == 0, "a multiple of 32")
        require_range(cfg, "INPUT.MIN_SIZE_TEST", COARSEST_STRIDE)
        require_range(cfg, "MODEL.YOLO.SCORE_THRESH_TEST", 0, 1)
        require_range(cfg, "MODEL.YOLO.NMS_THRESH_TEST", 0, 1)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        yolo = cfg.MODEL.YOLO
        num_classes = len(cfg.MODEL.CLASSES)
        backbone = build_backbone(cfg)
        strides = {name: shape.stride for name, shape in backbone.output_shape().items()}
        fits = STRIDES.items() <= strides.items()
        require(cfg, "MODEL.BACKBONE.NAME", fits, f"a backbone with the maps and strides {STRIDES}")
        neck = PathAggregationNeck(YoloSpec.from_config(cfg), backbone.output_shape())
        return {
            "classes": cfg.MODEL.CLASSES,
            "backbone": backbone,
            "neck": neck,
            "head": YoloHead(neck.out_channels, anchors_from_config(cfg), num_classes),
            "loss": YoloLoss(
                yolo.BOX_LOSS_WEIGHT,
                yolo.OBJECTNESS_LOSS_WEIGHT * (_training_side(cfg) / 640) ** 2,
                yolo.CLASS_LOSS_WEIGHT * num_classes / 80,
            ),
            "resizing": Resizing.from_config(cfg, multiple=COARSEST_STRIDE, fill=PADDING_GREY),
            "selection": Selection(
                yolo.SCORE_THRESH_TEST,
                yolo.NMS_THRESH_TEST,
                cfg.TEST.DETECTIONS_PER_IMAGE,
                yolo.BOX_VOTING,
            ),
        }

    @classmethod
    def describe(cls, cfg: CfgNode) -> str:
        name, spec = cfg.MODEL.BACKBONE.NAME, YoloSpec.from_config(cfg)
        return (
            f"YOLOv5 ({cfg.MODEL.TIMM.NAME if name == 'build_timm_backbone' else name}, layout "
            f"{spec.layout}, {spec.activation}, depth {spec.depth:g}, width {spec.width:g})"
        )

    @classmethod
    def spec_for(
        cls, cfg: CfgNode, datasets: Sequence[Dataset], source: CfgNode | None
    ) -> dict[str, Any]:
        return {"MODEL.YOLO.ANCHORS": choose_anchors(cfg, datasets, source)}

    def recipe(self, cfg: CfgNode) -> Recipe:
        side = _training_side(cfg)
        return Recipe(YoloAugmentation(cfg, side), side, crop=side)

    def features(self, images: Tensor) -> dict[str, Tensor]:
        return self.backbone(in_unit_range(images))

    def head_inputs(self, features: dict[str, Tensor]) -> list[Tensor]:
        return self.neck(features)

    def decode(self, features: dict[str, Tensor], size: Sequence[int]) -> tuple[Tensor, Tensor]:
        return self.head.decode(self.head(self.neck(features)))

    def losses(self, features: dict[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        logits = self.head(self.neck(features))
        with torch.autocast(self.device.type, enabled=False):
            return self.loss(self.head, logits, targets)

    def inherit(self, other: "YOLOv5", origins: Sequence[int | None]) -> None:
        self.backbone.load_state_dict(other.backbone.state_dict())
        self.neck.load_state_dict(other.neck.state_dict())
        self.head.inherit(other.head, origins)

    def head_parameters(self) -> list[nn.Parameter]:
        return list(self.head.parameters())

    def class_rows(self) -> dict[nn.Parameter, Tensor]:
        fields = torch.arange(-FIRST_CLASS, len(self.classes)).clamp(min=-1)
        return {p: fields.repeat(len(p) // len(fields)) for p in self.head.parameters()}


def _training_side(cfg: CfgNode) -> int:
    return cfg.INPUT.TILES.CROP or cfg.INPUT.MAX_SIZE_TRAIN
