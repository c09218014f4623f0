from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone
from torch import Tensor, nn
from torchvision.models.detection.ssd import SSDHead
from torchvision.models.detection.ssdlite import SSDLiteHead

from ...config import require, require_range
from ...data.targets import Targets
from ...inference import Resizing, Selection
from ..detector import Detector, Recipe, in_unit_range
from .augmentation import SSDAugmentation
from .backbones import SSDLITE_NORM, VGG16Backbone
from .loss import multibox_loss
from .priors import BOX_CODING, Priors

# A new class starts this far below the background, so that it does not disturb the others.
_NEW_CLASS_BIAS = -5.0


@META_ARCH_REGISTRY.register()
class SSD(Detector):
    """It squeezes every image to a square itself, whatever size it is given."""

    CONFIG_KEYS = ("MODEL.TIMM.NAME", "MODEL.SSD.")

    @configurable
    def __init__(
        self,
        *,
        classes: Sequence[str],
        backbone: Backbone,
        head: SSDHead | SSDLiteHead,
        priors: Priors,
        resizing: Resizing,
        selection: Selection,
    ) -> None:
        super().__init__(classes, resizing, selection)
        self.backbone = backbone
        self.head = head
        self.priors = priors
        for weight, bias in self._by_output():
            weight[:, 1:] *= 0.1
            bias[:, 1:] = _NEW_CLASS_BIAS

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        ssd, backbone = cfg.MODEL.SSD, build_backbone(cfg)
        shapes = backbone.output_shape()
        require(cfg, "MODEL.BACKBONE.NAME", "p0" in shapes, "one of SSD's backbones")
        require(cfg, "INPUT.MIN_SIZE_TEST", cfg.INPUT.MIN_SIZE_TEST == 0, "0 for SSD")
        resizing = Resizing.from_config(cfg, square=True, antialias=ssd.ANTIALIAS)
        if isinstance(backbone, VGG16Backbone):
            require(cfg, "INPUT.MAX_SIZE_TRAIN", resizing.tile == 300, "300 for SSD300")
            require(cfg, "INPUT.MAX_SIZE_TEST", resizing.side == 300, "300 for SSD300")
        require_range(cfg, "MODEL.SSD.SCORE_THRESH_TEST", 0, 1)
        require_range(cfg, "MODEL.SSD.NMS_THRESH_TEST", 0, 1)
        require_range(cfg, "MODEL.SSD.CANDIDATES_PER_CLASS", 1)
        priors = Priors.from_config(cfg, len(shapes))
        sizes = [s.channels for s in shapes.values()], priors.per_cell(), len(cfg.MODEL.CLASSES) + 1
        return {
            "classes": cfg.MODEL.CLASSES,
            "backbone": backbone,
            "head": SSDLiteHead(*sizes, SSDLITE_NORM) if ssd.SEPARABLE_HEAD else SSDHead(*sizes),
            "priors": priors,
            "resizing": resizing,
            "selection": Selection(
                ssd.SCORE_THRESH_TEST,
                ssd.NMS_THRESH_TEST,
                cfg.TEST.DETECTIONS_PER_IMAGE,
                max_candidates=None,
                candidates_per_class=ssd.CANDIDATES_PER_CLASS,
            ),
        }

    @classmethod
    def describe(cls, cfg: CfgNode) -> str:
        name = cfg.MODEL.BACKBONE.NAME
        return f"SSD ({cfg.MODEL.TIMM.NAME if name == 'build_ssd_timm_backbone' else name})"

    def features(self, images: Tensor) -> dict[str, Tensor]:
        return self.backbone(in_unit_range(images))

    def decode(self, features: dict[str, Tensor], size: Sequence[int]) -> tuple[Tensor, Tensor]:
        logits, deltas, priors = self._outputs(features, size[0])
        priors = priors.repeat(deltas.shape[0], 1)
        boxes = BOX_CODING.apply_deltas(deltas.flatten(0, 1), priors).view_as(deltas)
        return boxes.clamp(0, size[0]), logits.softmax(2)[..., 1:]

    def losses(self, features: dict[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        outputs = self._outputs(features, self.resizing.tile)
        with torch.autocast(self.device.type, enabled=False):
            return multibox_loss(*outputs, targets)

    def recipe(self, cfg: CfgNode) -> Recipe:
        side = self.resizing.tile
        # Twice the side, for crops and for the short side of a wide image.
        return Recipe(SSDAugmentation(cfg, side), 2 * side, crop=side)

    def class_rows(self) -> dict[nn.Parameter, Tensor]:
        outputs = torch.arange(-1, len(self.classes))
        parameters = [p for layer in self._classifiers() for p in layer.parameters()]
        return {p: outputs.repeat(len(p) // len(outputs)) for p in parameters}

    def inherit(self, other: "SSD", origins: Sequence[int | None]) -> None:
        super().inherit(other, origins)
        new = [index + 1 for index, origin in enumerate(origins) if origin is None]
        for tensor in chain(*self._by_output()):
            tensor[:, new] += tensor[:, :1]  # new classes follow the background

    def _outputs(self, features: dict[str, Tensor], side: int) -> tuple[Tensor, Tensor, Tensor]:
        """`[N,P,1+C]` logits, `[N,P,4]` deltas, and the `[P,4]` priors."""
        outputs = self.head(maps := self.head_inputs(features))
        priors = self.priors([level.shape[2] for level in maps], side)
        return outputs["cls_logits"].float(), outputs["bbox_regression"].float(), priors

    def _classifiers(self) -> list[nn.Module]:
        """Each level's last layer."""
        return [list(level.modules())[-1] for level in self.head.classification_head.module_list]

    def _by_output(self) -> list[list[Tensor]]:
        """For each level, writable views of the weight and the bias as `[priors,1+C,...]`."""
        shape = (-1, len(self.classes) + 1)
        return [
            [tensor.detach().unflatten(0, shape) for tensor in layer.parameters()]
            for layer in self._classifiers()
        ]
