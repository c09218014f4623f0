from collections.abc import Sequence
from typing import Any, ClassVar

from detectron2.config import CfgNode
from detectron2.modeling import Backbone, build_model
from torch import Tensor, nn
from torch.nn import functional as F

from ...config import require, with_settings
from ...data import Dataset
from ...inference import Resizing, Selection
from ..detector import Detector, Recipe
from .augmentation import Detectron2Augmentation

# They are far larger than the detectors that the methods' rates were chosen on.
_RATE = 0.1


class Detectron2Detector(Detector):
    """
    One of Detectron2's meta-architectures. Its checkpoint is the wrapped model's, so
    `DefaultPredictor` loads it.
    """

    CONFIG_KEYS = ("MODEL.",)
    CAPTURES = False  # Detectron2 matches and samples image by image
    COUNT_KEY: ClassVar[str]  # the config key with its number of classes

    def __init__(self, cfg: CfgNode, selection: Selection) -> None:
        super().__init__(cfg.MODEL.CLASSES, Resizing.from_config(cfg), selection)
        for key in ("MASK_ON", "KEYPOINT_ON", "LOAD_PROPOSALS"):
            require(cfg, f"MODEL.{key}", not cfg.MODEL[key], "False: fsda has boxes alone")
        self.model = build_model(with_settings(cfg, self.spec_for(cfg, [], None)))
        self.bgr = cfg.INPUT.FORMAT == "BGR"

    @classmethod
    def build(cls, cfg: CfgNode) -> Detector:
        return cls(cfg)  # type: ignore[call-arg]

    @classmethod
    def describe(cls, cfg: CfgNode) -> str:
        return f"{cfg.MODEL.META_ARCHITECTURE} ({cfg.MODEL.BACKBONE.NAME})"

    @classmethod
    def spec_for(
        cls, cfg: CfgNode, datasets: Sequence[Dataset], source: CfgNode | None
    ) -> dict[str, Any]:
        return {cls.COUNT_KEY: len(cfg.MODEL.CLASSES)}

    def recipe(self, cfg: CfgNode) -> Recipe:
        side = cfg.INPUT.MAX_SIZE_TRAIN
        return Recipe(Detectron2Augmentation(cfg), side, cfg.INPUT.TILES.CROP or side, _RATE)

    @property
    def network(self) -> nn.Module:
        return self.model

    @property
    def backbone(self) -> Backbone:  # type: ignore[override]
        return self.model.backbone

    def features(self, images: Tensor) -> dict[str, Tensor]:
        images = images.flip(1) if self.bgr else images
        images = (images - self.model.pixel_mean) / self.model.pixel_std
        # Detectron2 pads after normalising, and only right and below.
        below, right = (-side % (self.backbone.size_divisibility or 1) for side in images.shape[2:])
        return self.backbone(F.pad(images, (0, right, 0, below)))


def weighing_gradient(outputs: Tensor, weights: Tensor) -> Tensor:
    """The same values. Detectron2 sums its losses itself, so weights go onto their gradient."""
    return outputs.detach() + weights * (outputs - outputs.detach())
