from collections.abc import Sequence

from detectron2.config import CfgNode
from detectron2.modeling import Backbone, build_model
from torch import Tensor, nn
from torch.nn import functional as F

from ...config import require
from ...data.batches import Augmentation
from ...data.classes import missing_classes
from ...data.pool import ImagePool
from ...errors import UserError, some_of
from ...inference import Resizing, Selection
from ..detector import Detector, Inputs
from ..ssd.augmentation import SSDAugmentation


class Detectron2Detector(Detector):
    """
    One of Detectron2's meta-architectures. Its checkpoint is the wrapped model's, so
    `DefaultPredictor` loads it.
    """

    CONFIG_KEYS = ("MODEL.",)

    def __init__(self, cfg: CfgNode, selection: Selection) -> None:
        super().__init__(cfg.MODEL.CLASSES, Resizing.from_config(cfg), selection)
        for key in ("MASK_ON", "KEYPOINT_ON", "LOAD_PROPOSALS"):
            require(cfg, f"MODEL.{key}", not cfg.MODEL[key], "False: fsda has boxes alone")
        count = num_classes(cfg)
        require(cfg, "MODEL.CLASSES", len(cfg.MODEL.CLASSES) == count, f"{count} names")
        self.model = build_model(cfg)
        self.bgr = cfg.INPUT.FORMAT == "BGR"

    @classmethod
    def describe(cls, cfg: CfgNode) -> str:
        return f"{cfg.MODEL.META_ARCHITECTURE} ({cfg.MODEL.BACKBONE.NAME})"

    @classmethod
    def fit_config(cls, cfg: CfgNode, datasets: Sequence, source: CfgNode | None) -> None:
        if not cfg.MODEL.WEIGHTS:
            _head_config(cfg).NUM_CLASSES = len(cfg.MODEL.CLASSES)
        if source and (new := missing_classes(cfg.MODEL.CLASSES, source.MODEL.CLASSES)):
            raise UserError(
                f"The detector has no {some_of(new)}, and fsda adds classes only to YOLOv5 and "
                f"SSD. Use its own: {some_of(source.MODEL.CLASSES)}."
            )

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

    def forward(self, batched_inputs: Inputs) -> object:
        if self.training:
            return self.model(self._in_own_format(batched_inputs))
        return super().forward(batched_inputs)

    def inherit(self, other: "Detectron2Detector", origins: Sequence[int | None]) -> None:
        if list(origins) != list(range(len(other.classes))):
            raise UserError("This detector must keep its classes: MODEL.FROM_SOURCE_MODEL True.")
        self.model.load_state_dict(other.model.state_dict())

    def build_augmentation(self, cfg: CfgNode, pool: ImagePool) -> Augmentation:
        return SSDAugmentation(cfg, self.pool_side(cfg))

    def pool_side(self, cfg: CfgNode) -> int:
        return min(cfg.INPUT.MIN_SIZE_TEST or cfg.INPUT.MAX_SIZE_TRAIN, cfg.INPUT.MAX_SIZE_TRAIN)

    def extract_features(self, batched_inputs: Inputs) -> dict[str, Tensor]:
        images = self.model.preprocess_image(self._in_own_format(batched_inputs))
        return self.model.backbone(images.tensor)

    def head_parameters(self) -> list[nn.Parameter]:
        return [p for name, p in self.model.named_parameters() if not name.startswith("backbone.")]

    def _in_own_format(self, batched_inputs: Inputs) -> Inputs:
        return [{**x, "image": x["image"].flip(0)} if self.bgr else x for x in batched_inputs]


def num_classes(cfg: CfgNode) -> int:
    return _head_config(cfg).NUM_CLASSES


def _head_config(cfg: CfgNode) -> CfgNode:
    retinanet = cfg.MODEL.META_ARCHITECTURE == "RetinaNet"
    return cfg.MODEL.RETINANET if retinanet else cfg.MODEL.ROI_HEADS
