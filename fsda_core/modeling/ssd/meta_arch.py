from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.detection.ssd import SSDHead
from torchvision.models.detection.ssdlite import SSDLiteHead

from ...config import require, require_range
from ...data.batches import Augmentation
from ...data.pool import ImagePool
from ...data.sample import unlabelled_masks
from ...devices import send
from ...inference import Resizing, Selection
from ..detector import Detector, Inputs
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
        self.training_side = resizing.tile
        for weight, bias in self._class_rows():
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
        return self.backbone(images / 255)

    def decode(self, features: dict[str, Tensor], size: Sequence[int]) -> tuple[Tensor, Tensor]:
        logits, deltas, priors = self._outputs(features, size[0])
        priors = send(priors, self.device).repeat(deltas.shape[0], 1)
        boxes = BOX_CODING.apply_deltas(deltas.flatten(0, 1), priors).view_as(deltas)
        return boxes.clamp(0, size[0]), logits.softmax(2)[..., 1:]

    def forward(self, batched_inputs: Inputs) -> Any:
        if not self.training:
            return super().forward(batched_inputs)
        side = self.training_side
        logits, deltas, priors = self._outputs(self.extract_features(batched_inputs), side)
        instances = [_squeezed(x["instances"], side, self.device) for x in batched_inputs]
        allowed = None
        if any(unlabelled := [inputs.get("unlabelled") for inputs in batched_inputs]):
            masks = unlabelled_masks(unlabelled, Boxes(priors).get_centers(), len(self.classes))
            covered, classes = (send(mask, self.device) for mask in masks)
            allowed = covered[..., None] & classes[:, None]
        return multibox_loss(logits, deltas, send(priors, self.device), instances, allowed)

    def inherit(self, other: "SSD", origins: Sequence[int | None]) -> None:
        names = {parameter: name for name, parameter in self.named_parameters()}
        own = {names[parameter]: parameter for parameter in self.class_outputs([])}
        self.load_state_dict(other.state_dict() | own)
        known = [
            (index + 1, origin + 1) for index, origin in enumerate(origins) if origin is not None
        ]
        ours, theirs = map(list, zip((0, 0), *known, strict=True))
        for level, other_level in zip(self._class_rows(), other._class_rows(), strict=True):
            for tensor, other_tensor in zip(level, other_level, strict=True):
                tensor[:, 1:] += other_tensor[:, :1].to(tensor)  # new classes follow the background
                tensor[:, ours] = other_tensor[:, theirs].to(tensor)

    def build_augmentation(self, cfg: CfgNode, pool: ImagePool) -> Augmentation:
        return SSDAugmentation(cfg, self.training_side)

    def pool_side(self, cfg: CfgNode) -> int:
        return 2 * self.training_side  # for crops, and for the short side of a wide image

    def head_parameters(self) -> list[nn.Parameter]:
        return list(self.head.parameters())

    def class_outputs(self, classes: Sequence[int]) -> dict[nn.Parameter, Tensor]:
        chosen = torch.zeros(len(self.classes) + 1, dtype=torch.bool)
        chosen[[index + 1 for index in classes]] = True
        parameters = [p for layer in self._classifiers() for p in layer.parameters()]
        return {p: chosen.repeat(len(p) // len(chosen)) for p in parameters}

    def extract_features(self, batched_inputs: Inputs) -> dict[str, Tensor]:
        side, antialias = self.training_side, self.resizing.antialias

        def square(image: Tensor) -> Tensor:
            x = send(image, self.device)[None].float()
            fits = x.shape[2:] == (side, side)  # as in training
            return x if fits else F.interpolate(x, side, mode="bilinear", antialias=antialias)

        squares = [square(inputs["image"]) for inputs in batched_inputs]
        return self.features(torch.cat(squares).contiguous(memory_format=torch.channels_last))

    def _outputs(self, features: dict[str, Tensor], side: int) -> tuple[Tensor, Tensor, Tensor]:
        """`[N,P,1+C]` logits, `[N,P,4]` deltas, and the `[P,4]` priors on the CPU."""
        outputs = self.head(maps := self.head_inputs(features))
        priors = self.priors([level.shape[2] for level in maps], side)
        return outputs["cls_logits"].float(), outputs["bbox_regression"].float(), priors

    def _classifiers(self) -> list[nn.Module]:
        """Each level's last layer."""
        return [list(level.modules())[-1] for level in self.head.classification_head.module_list]

    def _class_rows(self) -> list[list[Tensor]]:
        """For each level, writable views of the weight and the bias as `[priors,1+C,...]`."""
        shape = (-1, len(self.classes) + 1)
        return [
            [tensor.detach().unflatten(0, shape) for tensor in layer.parameters()]
            for layer in self._classifiers()
        ]


def _squeezed(instances: Instances, side: int, device: torch.device) -> Instances:
    height, width = instances.image_size
    boxes = Boxes(instances.gt_boxes.tensor.clone())
    boxes.scale(side / width, side / height)
    boxes, classes = Boxes(send(boxes.tensor, device)), send(instances.gt_classes, device)
    return Instances((side, side), gt_boxes=boxes, gt_classes=classes)
