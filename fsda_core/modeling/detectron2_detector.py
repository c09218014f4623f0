import copy
from collections.abc import Sequence

from detectron2.config import CfgNode
from detectron2.modeling import Backbone, build_model
from torch import Tensor, nn

from ..config import require
from ..data.batches import Augmentation
from ..data.classes import missing_classes
from ..data.pool import ImagePool
from ..errors import UserError, some_of
from .detector import Detector, Inputs
from .ssd.augmentation import SSDAugmentation


class Detectron2Detector(Detector):
    """
    Any other meta-architecture in Detectron2's registry, such as RetinaNet. It needs a
    `backbone` and `preprocess_image`, as all of Detectron2's own have. Its checkpoint is the
    wrapped model's, so `DefaultPredictor` loads it.
    """

    CONFIG_KEYS = ("MODEL.",)

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        for key in ("MASK_ON", "KEYPOINT_ON", "LOAD_PROPOSALS"):
            require(cfg, f"MODEL.{key}", not cfg.MODEL[key], "False: fsda has boxes alone")
        count = num_classes(cfg)
        require(cfg, "MODEL.CLASSES", len(cfg.MODEL.CLASSES) == count, f"{count} names")
        self.classes = list(cfg.MODEL.CLASSES)
        self.model = build_model(cfg)
        self.bgr = cfg.INPUT.FORMAT == "BGR"
        self.threshold = 0.0
        self._max_detections = cfg.TEST.DETECTIONS_PER_IMAGE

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

    @property
    def max_detections(self) -> int:
        return self._max_detections

    def forward(self, batched_inputs: Inputs) -> object:
        outputs = self.model(self._in_own_format(batched_inputs))
        if self.training:
            return outputs
        found = (output["instances"] for output in outputs)
        return [{"instances": boxes[boxes.scores > self.threshold]} for boxes in found]

    def for_prediction(self, threshold: float) -> "Detectron2Detector":
        view = copy.copy(self)
        view.threshold = threshold
        return view

    def inherit(self, other: "Detectron2Detector", origins: Sequence[int | None]) -> None:
        if list(origins) != list(range(len(other.classes))):
            raise UserError("This detector must keep its classes: MODEL.FROM_SOURCE_MODEL True.")
        self.model.load_state_dict(other.model.state_dict())

    def build_augmentation(self, cfg: CfgNode, pool: ImagePool) -> Augmentation:
        return SSDAugmentation(cfg, self.pool_side(cfg))

    def pool_side(self, cfg: CfgNode) -> int:
        return min(cfg.INPUT.MIN_SIZE_TEST or cfg.INPUT.MAX_SIZE_TRAIN, cfg.INPUT.MAX_SIZE_TRAIN)

    def head_inputs(self, batched_inputs: Inputs) -> list[Tensor]:
        images = self.model.preprocess_image(self._in_own_format(batched_inputs))
        return list(self.model.backbone(images.tensor).values())

    def head_parameters(self) -> list[nn.Parameter]:
        return [p for name, p in self.model.named_parameters() if not name.startswith("backbone.")]

    def _in_own_format(self, batched_inputs: Inputs) -> Inputs:
        return [{**x, "image": x["image"].flip(0)} if self.bgr else x for x in batched_inputs]


def num_classes(cfg: CfgNode) -> int:
    return _head_config(cfg).NUM_CLASSES


def _head_config(cfg: CfgNode) -> CfgNode:
    retinanet = cfg.MODEL.META_ARCHITECTURE == "RetinaNet"
    return cfg.MODEL.RETINANET if retinanet else cfg.MODEL.ROI_HEADS
