"""The one contract: all that training, saving and prediction ask of a detector."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone, build_model, detector_postprocess
from torch import Tensor, nn
from torch.nn import functional as F

from ..config import require
from ..data import Dataset
from ..data.collage import Augmentation
from ..data.targets import Batch, Targets
from ..inference import Resizing, Selection, detect
from .fusion import fold_batch_norms, use_cpu_kernels
from .imagenet import ImageNetBackbone

Inputs = Sequence[dict[str, Any]]


@dataclass(frozen=True)
class Recipe:
    """
    How a kind of detector is trained.

    Attributes:
        side: the long side at which `augmentation` wants its images.
        crop: the side of the squares that it wants of frames which are read in tiles.
        rate: its multiple of the learning rate in a config that serves every detector.
    """

    augmentation: Augmentation
    side: int
    crop: int
    rate: float = 1.0


class Detector(nn.Module, ABC):
    """
    Takes Detectron2's batched inputs, with RGB images in 0..255, or a :class:`Batch`. Returns a
    dict of losses in training, and otherwise one `{"instances": Instances}` for each image, at its
    original size.
    """

    # The config keys and sections that define this kind of detector, which its checkpoints hold.
    CONFIG_KEYS: ClassVar[tuple[str, ...]]

    # Those of its `defaults` that depend on the device. A run keeps them if it resumes on another.
    DEVICE_KEYS: ClassVar[tuple[str, ...]] = ()

    # Whether `features` and `decode` are tensor operations alone, which `torch.export` can follow.
    EXPORTS: ClassVar[bool] = True

    # Whether `features` and `losses` keep to fixed shapes and never ask the device for a value, so
    # that a step can be one CUDA graph.
    CAPTURES: ClassVar[bool] = True

    # Its parameters, in their order, run from the first layer to the last.
    backbone: Backbone

    def __init__(self, classes: Sequence[str], resizing: Resizing, selection: Selection) -> None:
        super().__init__()
        self.classes, self.resizing, self.selection = list(classes), resizing, selection

    @classmethod
    def defaults(cls, cfg: CfgNode, given: Collection[str]) -> dict[str, Any]:
        """Where `fsda adapt` departs from a method's config for this kind, if not in `given`."""
        return {}

    @classmethod
    def check_overrides(cls, keys: Collection[str]) -> None:
        """Refuse keys that a user has typed in vain."""

    @classmethod
    def check_config(cls, cfg: CfgNode) -> None:
        """Refuse settings that this kind cannot have, before any data is read."""

    @classmethod
    def build(cls, cfg: CfgNode) -> "Detector":
        """With random weights, on its device. A subclass is constructed from a config."""
        require(cfg, "INPUT.FORMAT", cfg.INPUT.FORMAT == "RGB", "'RGB'")
        return use_cpu_kernels(build_model(cfg).to(memory_format=torch.channels_last))

    @abstractmethod
    def features(self, images: Tensor) -> dict[str, Tensor]:
        """
        The backbone's named maps. `images` are `[N,3,H,W]` RGB in 0..255, as bytes or floats, on
        the detector's device and at the network's size. The detector normalises them itself.
        """

    def feature_shapes(self) -> dict[str, ShapeSpec]:
        """The channels and the stride of each of :meth:`features`."""
        return self.backbone.output_shape()

    def head_inputs(self, features: dict[str, Tensor]) -> list[Tensor]:
        """The maps that the prediction layers read."""
        return list(features.values())

    @abstractmethod
    def decode(self, features: dict[str, Tensor], size: Sequence[int]) -> tuple[Tensor, Tensor]:
        """
        `[N,P,4]` corners in pixels and `[N,P,C]` scores from 0 to 1, in float32 and before NMS.
        `size` is the height and width of the images that gave `features`.
        """

    @abstractmethod
    def losses(self, features: dict[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        """Scalars whose names begin with "loss". They honour every weight and ignored region."""

    def forward(self, batched_inputs: Inputs | Batch) -> Any:
        if isinstance(batched_inputs, Batch):
            return self.losses(self.features(batched_inputs.images), batched_inputs.targets)
        if self.training:
            return self._losses_of(batched_inputs)
        images = (inputs["image"] for inputs in batched_inputs)
        # Detectron2 scales images for a detector, unless they are to be squeezed.
        resizing = self.resizing if self.resizing.square else self.resizing.for_scaled_images()
        found = detect(self, images, resizing)
        results = []
        for inputs, boxes in zip(batched_inputs, found, strict=True):
            height, width = boxes.image_size
            size = inputs.get("height", height), inputs.get("width", width)
            results.append({"instances": detector_postprocess(boxes, *size).to(self.device)})
        return results

    def for_prediction(self, threshold: float) -> "Detector":
        """A view of this detector that reports each object once, if it scores above `threshold`."""
        view = copy.copy(self)
        view.selection = self.selection.for_prediction(threshold)
        return view

    def folded(self) -> "Detector":
        """A copy for inference alone, which computes the same more quickly."""
        return fold_batch_norms(self)

    @classmethod
    @abstractmethod
    def describe(cls, cfg: CfgNode) -> str:
        """The architecture in words. Weights fit the configs that it is the same for."""

    @classmethod
    def spec_for(
        cls, cfg: CfgNode, datasets: Sequence[Dataset], source: CfgNode | None
    ) -> dict[str, Any]:
        """The config keys that the training boxes decide or, given its config, a source model."""
        return {}

    @abstractmethod
    def recipe(self, cfg: CfgNode) -> Recipe: ...

    def rate_factors(self, cfg: CfgNode) -> dict[nn.Parameter, float]:
        """Each parameter's multiple of the learning rate. Those not listed have 1."""
        solver = cfg.SOLVER
        if cfg.MODEL.WEIGHTS:
            # Early layers must follow a new camera's colours and textures. Late ones know objects,
            # and a few hundred images make them forget.
            first, last = solver.BACKBONE_LR_FACTORS
            layers = list(self.backbone.parameters())
            factors = {p: first * (last / first) ** (i / len(layers)) for i, p in enumerate(layers)}
            return factors | dict.fromkeys(self.head_parameters(), solver.HEAD_LR_FACTOR)
        backbone = self.pretrained_backbone(cfg)
        trained = set(backbone.pretrained_parameters() if backbone else ())
        return {p: solver.UNTRAINED_LR_FACTOR for p in self.parameters() if p not in trained}

    def pretrained_backbone(self, cfg: CfgNode) -> ImageNetBackbone | None:
        """The backbone, if a run without `MODEL.WEIGHTS` starts it from published weights."""
        backbone = self.backbone
        wanted = cfg.MODEL.TIMM.PRETRAINED
        return backbone if wanted and isinstance(backbone, ImageNetBackbone) else None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def network(self) -> nn.Module:
        """The module whose state dict a checkpoint holds."""
        return self

    def head_parameters(self) -> list[nn.Parameter]:
        """All that come after :meth:`head_inputs`."""
        below = set(self.backbone.parameters())
        return [parameter for parameter in self.parameters() if parameter not in below]

    @abstractmethod
    def class_rows(self) -> dict[nn.Parameter, Tensor]:
        """For each parameter with rows of single classes: each row's class, or -1, on the CPU."""

    @torch.no_grad()
    def inherit(self, other: Any, origins: Sequence[int | None]) -> None:
        """
        Take the weights of a detector of this architecture. Each class gets the output that
        `origins` names among the other's classes, if any.
        """
        rows = self.class_rows()
        own = {name: parameter for name, parameter in self.named_parameters() if parameter in rows}
        self.load_state_dict(other.state_dict() | own)
        pairs = zip(rows.items(), other.class_rows().items(), strict=True)
        for (ours, our_rows), (theirs, their_rows) in pairs:
            for index, origin in enumerate([-1, *origins], start=-1):
                if origin is not None:
                    ours[our_rows == index] = theirs[their_rows == origin].to(ours)

    def stacked(self, images: Sequence[Tensor]) -> Tensor:
        """`[3,H,W]` images of any sizes as one batch: squeezed, or padded right and below."""
        resizing, images = self.resizing, [image.to(self.device).float() for image in images]
        if resizing.square:
            options: dict[str, Any] = {"mode": "bilinear", "antialias": resizing.antialias}
            images = [F.interpolate(x[None], resizing.tile, **options)[0] for x in images]
        sides = (max(image.shape[axis] for image in images) for axis in (1, 2))
        height, width = (side + -side % resizing.multiple for side in sides)
        margins = ((0, width - x.shape[2], 0, height - x.shape[1]) for x in images)
        padded = [F.pad(*pair, value=resizing.fill) for pair in zip(images, margins, strict=True)]
        return torch.stack(padded).contiguous(memory_format=torch.channels_last)

    def _losses_of(self, batched_inputs: Inputs) -> dict[str, Tensor]:
        """For Detectron2's own loaders and trainers."""
        images = self.stacked([inputs["image"] for inputs in batched_inputs])
        targets = Targets.of([inputs["instances"] for inputs in batched_inputs], self.device)
        if self.resizing.square:
            sizes = torch.full_like(targets.sizes, self.resizing.tile)
            boxes = targets.boxes * (sizes / targets.sizes).repeat(1, 2)[:, None]
            targets = targets._replace(boxes=boxes, sizes=sizes)
        return self.losses(self.features(images), targets)


def in_unit_range(images: Tensor) -> Tensor:
    """From 0..255, straight into the precision that the first layer computes in."""
    device = images.device.type
    lower = device in ("cpu", "cuda") and torch.is_autocast_enabled(device)
    dtype = torch.get_autocast_dtype(device) if lower else torch.float32
    return images.to(dtype, copy=True).div_(255)
