from collections.abc import Collection, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, build_backbone
from torch import Tensor, nn

from ...config import require, require_range
from ...config.machine import training_dtype
from ...data import Dataset, tiling
from ...data.collage import PADDING_GREY
from ...data.targets import Targets
from ...errors import UserError, some_of
from ...inference import Resizing, Selection
from ..detector import Detector, Recipe, in_unit_range
from .augmentation import PaneAugmentation
from .backbone import DINOv2Backbone
from .head import STRIDES, AnchorFreeHead, Neck
from .loss import detection_losses
from .transformer import HEAD_WIDTH, STRIDE, TAPS

# Multiples of the new layers' learning rate. Each block has a share of the next one's.
_DETAIL_RATE, _LAST_BLOCK_RATE, _BLOCK_DECAY = 0.2, 0.05, 0.8
_SOURCE_STEPS = 400
_YOLO_KEYS = (
    *("MODEL.YOLO.", "MODEL.TIMM.NAME", "INPUT.MIXUP_", "INPUT.SHIFT_JITTER"),
    *("SOLVER.UNTRAINED_LR_FACTOR", "SOLVER.BACKBONE_LR_FACTORS", "SOLVER.HEAD_LR_FACTOR"),
)


@META_ARCH_REGISTRY.register()
class DINOv2Detector(Detector):
    """`dtype` is the precision of its backbone outside training, where a step decides."""

    CONFIG_KEYS = tuple(
        f"MODEL.DINOV2.{key}"
        for key in ("WIDTH", "DEPTH", "CHANNELS", "SCORE_THRESH_TEST", "NMS_THRESH_TEST")
    )
    DEVICE_KEYS = ("MODEL.DINOV2.TRAINED_BLOCKS",)

    backbone: DINOv2Backbone

    @configurable
    def __init__(
        self,
        *,
        classes: Sequence[str],
        backbone: DINOv2Backbone,
        resizing: Resizing,
        selection: Selection,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(classes, resizing, selection)
        self.backbone, self.dtype = backbone, dtype
        self.neck = Neck(shapes := backbone.output_shape())
        self.head = AnchorFreeHead(shapes["c4"].channels, len(classes))

    @classmethod
    def defaults(cls, cfg: CfgNode, given: Collection[str]) -> dict[str, Any]:
        settings: dict[str, Any] = {"INPUT.MOSAIC_PROB": 0.5, "SOLVER.OPTIMIZER": "Muon"}
        if not cfg.MODEL.FROM_SOURCE_MODEL:
            settings["SOLVER.MAX_ITER"] = _SOURCE_STEPS
        if not cfg.DATASETS.UNLABELLED:
            settings["DATALOADER.TARGET_SHARE"] = 0.5
        if "INPUT.MAX_SIZE_TRAIN" not in given:
            settings["INPUT.OBJECT_SIZE"] = 2 * STRIDE
        if cfg.MODEL.DEVICE != "cpu":
            settings["MODEL.DINOV2.TRAINED_BLOCKS"] = cfg.MODEL.DINOV2.DEPTH
        return settings

    @classmethod
    def check_overrides(cls, keys: Collection[str]) -> None:
        if foreign := [key for key in keys if key.startswith(_YOLO_KEYS)]:
            raise UserError(
                f"The DINOv2 detector, which is the start without --weights, does not read "
                f"{some_of(foreign)}. For a YOLOv5, pass --weights imagenet."
            )

    @classmethod
    def check_config(cls, cfg: CfgNode) -> None:
        own, name = cfg.MODEL.DINOV2, "build_dinov2_backbone"
        expectation = f"{name!r} for the DINOv2 detector (for a YOLOv5, pass --weights imagenet)"
        require(cfg, "MODEL.BACKBONE.NAME", name == cfg.MODEL.BACKBONE.NAME, expectation)
        multiples = {
            "INPUT.MAX_SIZE_TRAIN": (cfg.INPUT.MAX_SIZE_TRAIN, STRIDES[-1], 8192),
            "MODEL.DINOV2.WIDTH": (own.WIDTH, HEAD_WIDTH, 1024),
            "MODEL.DINOV2.DEPTH": (own.DEPTH, TAPS, 24),
            "MODEL.DINOV2.CHANNELS": (own.CHANNELS, 8, 1024),
        }
        for key, (value, step, most) in multiples.items():
            require_range(cfg, key, step, most)
            require(cfg, key, value % step == 0, f"a multiple of {step}")
        require_range(cfg, "INPUT.MIN_SIZE_TEST", STRIDES[-1])
        require_range(cfg, "MODEL.DINOV2.TRAINED_BLOCKS", 0)
        require_range(cfg, "MODEL.DINOV2.SCORE_THRESH_TEST", 0, 1)
        require_range(cfg, "MODEL.DINOV2.NMS_THRESH_TEST", 0, 1)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        own = cfg.MODEL.DINOV2
        limits = own.SCORE_THRESH_TEST, own.NMS_THRESH_TEST, cfg.TEST.DETECTIONS_PER_IMAGE
        return {
            "classes": cfg.MODEL.CLASSES,
            "backbone": build_backbone(cfg),
            "resizing": Resizing.from_config(cfg, multiple=STRIDES[-1], fill=PADDING_GREY),
            "selection": Selection(*limits, voting=True),
            "dtype": training_dtype(cfg),
        }

    @classmethod
    def describe(cls, cfg: CfgNode) -> str:
        own = cfg.MODEL.DINOV2
        return f"DINOv2 ({own.DEPTH} blocks of width {own.WIDTH}, head of width {own.CHANNELS})"

    @classmethod
    def spec_for(
        cls, cfg: CfgNode, datasets: Sequence[Dataset], source: CfgNode | None
    ) -> dict[str, Any]:
        return {"INPUT.TILES.CROP": tiling.least_crop(datasets, cfg.INPUT.MAX_SIZE_TRAIN)}

    def recipe(self, cfg: CfgNode) -> Recipe:
        tile = cfg.INPUT.MAX_SIZE_TRAIN
        side = cfg.INPUT.TILES.CROP or tile
        # Its panes may zoom out, so it wants more of a frame than they show.
        return Recipe(PaneAugmentation(cfg, side), tile, crop=2 * side)

    def rate_factors(self, cfg: CfgNode) -> dict[nn.Parameter, float]:
        factors = dict.fromkeys(self.backbone.detail.parameters(), _DETAIL_RATE)
        for below, block in enumerate(reversed(self.backbone.transformer.blocks)):
            factors |= dict.fromkeys(block.parameters(), _LAST_BLOCK_RATE * _BLOCK_DECAY**below)
        return factors

    def features(self, images: Tensor) -> dict[str, Tensor]:
        if self.training or self.dtype == torch.float32 or torch.compiler.is_exporting():
            return self.backbone(in_unit_range(images))
        with torch.autocast(self.device.type, self.dtype):
            return {name: x.float() for name, x in self.backbone(in_unit_range(images)).items()}

    def head_inputs(self, features: dict[str, Tensor]) -> list[Tensor]:
        return self.neck(features)

    def decode(self, features: dict[str, Tensor], size: Sequence[int]) -> tuple[Tensor, Tensor]:
        cells = self.head(self.neck(features))
        return cells.boxes, cells.logits.sigmoid()

    def losses(self, features: dict[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        cells = self.head(self.neck(features))
        with torch.autocast(self.device.type, enabled=False):
            return detection_losses(cells, targets)

    def head_parameters(self) -> list[nn.Parameter]:
        return list(self.head.parameters())

    def class_rows(self) -> dict[nn.Parameter, Tensor]:
        return dict.fromkeys(self.head.scores.parameters(), torch.arange(len(self.classes)))
