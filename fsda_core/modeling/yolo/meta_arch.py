import math
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone
from detectron2.structures import Instances
from torch import Tensor, nn

from ...config import require, require_range
from ...data import Dataset
from ...data.batches import Augmentation
from ...data.pool import ImagePool
from ...data.sample import Unlabelled
from ...data.transforms import PADDING_GREY
from ...devices import send
from ...inference import Resizing, Selection
from ..detector import Inputs, SplitDetector
from .anchor_config import anchors_from_config, choose_anchors
from .augmentation import YoloAugmentation
from .head import FIRST_CLASS, YoloHead
from .loss import YoloLoss
from .neck import PathAggregationNeck
from .spec import STRIDES, YoloSpec

COARSEST_STRIDE = max(STRIDES.values())


@META_ARCH_REGISTRY.register()
class YOLOv5(SplitDetector):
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
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        yolo = cfg.MODEL.YOLO
        num_classes = len(cfg.MODEL.CLASSES)
        require_range(cfg, "MODEL.YOLO.SCORE_THRESH_TEST", 0, 1)
        require_range(cfg, "MODEL.YOLO.NMS_THRESH_TEST", 0, 1)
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
    def fit_config(cls, cfg: CfgNode, datasets: Sequence[Dataset], source: CfgNode | None) -> None:
        choose_anchors(cfg, datasets, source)

    def features(self, images: Tensor) -> dict[str, Tensor]:
        return self.backbone(images / 255)

    def head_inputs(self, features: dict[str, Tensor]) -> list[Tensor]:
        return self.neck(features)

    def decode(self, features: dict[str, Tensor], size: Sequence[int]) -> tuple[Tensor, Tensor]:
        return self.head.decode(self.head(self.neck(features)))

    def forward(self, batched_inputs: Inputs) -> Any:
        if not self.training:
            return super().forward(batched_inputs)
        instances = [inputs["instances"] for inputs in batched_inputs]
        unlabelled = [inputs.get("unlabelled") for inputs in batched_inputs]
        return self.losses(self.extract_features(batched_inputs), instances, None, unlabelled)

    def inherit(self, other: "YOLOv5", origins: Sequence[int | None]) -> None:
        self.backbone.load_state_dict(other.backbone.state_dict())
        self.neck.load_state_dict(other.neck.state_dict())
        self.head.inherit(other.head, origins)

    def build_augmentation(self, cfg: CfgNode, pool: ImagePool) -> Augmentation:
        return YoloAugmentation(cfg, pool)

    def pool_side(self, cfg: CfgNode) -> int:
        return _training_side(cfg)

    def head_parameters(self) -> list[nn.Parameter]:
        return list(self.head.parameters())

    def class_outputs(self, classes: Sequence[int]) -> dict[nn.Parameter, Tensor]:
        chosen = torch.zeros(FIRST_CLASS + len(self.classes), dtype=torch.bool)
        chosen[[FIRST_CLASS + index for index in classes]] = True
        return {p: chosen.repeat(len(p) // len(chosen)) for p in self.head.parameters()}

    def extract_features(self, batched_inputs: Inputs) -> dict[str, Tensor]:
        images = [inputs["image"] for inputs in batched_inputs]
        size = [_round_up(max(image.shape[axis] for image in images)) for axis in (1, 2)]
        # Assembled as they come, which is in bytes, and in the network's memory format.
        canvas = images[0].new_full((len(images), *size, 3), PADDING_GREY).permute(0, 3, 1, 2)
        for index, image in enumerate(images):
            canvas[index, :, : image.shape[1], : image.shape[2]] = image
        return self.features(send(canvas, self.device))

    def losses(
        self,
        features: dict[str, Tensor],
        instances: Sequence[Instances],
        image_weights: Tensor | None = None,
        unlabelled: Sequence[Unlabelled | None] = (),
    ) -> dict[str, Tensor]:
        logits = self.head(self.neck(features))
        with torch.autocast(self.device.type, enabled=False):
            return self.loss(self.head, logits, instances, image_weights, unlabelled)


def _training_side(cfg: CfgNode) -> int:
    return cfg.INPUT.TILES.CROP or cfg.INPUT.MAX_SIZE_TRAIN


def _round_up(side: int) -> int:
    return COARSEST_STRIDE * math.ceil(side / COARSEST_STRIDE)
