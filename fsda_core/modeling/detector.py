"""What training, saving and prediction ask of a detector, whichever kind it is."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone, detector_postprocess
from detectron2.structures import Instances
from torch import Tensor, nn

from ..data import Dataset
from ..data.batches import Augmentation
from ..data.pool import ImagePool
from ..data.sample import Unlabelled
from ..inference import Resizing, Selection, detect
from .fusion import fold_batch_norms

Inputs = Sequence[dict[str, Any]]


class Detector(nn.Module, ABC):
    """
    Takes Detectron2's batched inputs, with RGB images in 0..255. Returns a dict of losses in
    training, and otherwise one `{"instances": Instances}` for each image, at its original size.
    """

    # The config keys and sections that define this kind of detector, which its checkpoints hold.
    CONFIG_KEYS: ClassVar[tuple[str, ...]]

    # Whether `features` and `decode` are tensor operations alone, which `torch.export` can follow.
    EXPORTS: ClassVar[bool] = True

    backbone: Backbone

    def __init__(self, classes: Sequence[str], resizing: Resizing, selection: Selection) -> None:
        super().__init__()
        self.classes, self.resizing, self.selection = list(classes), resizing, selection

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

    def forward(self, batched_inputs: Inputs) -> Any:
        images = (inputs["image"] for inputs in batched_inputs)
        found = detect(self, images, self.resizing.for_scaled_images())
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
    def fit_config(cls, cfg: CfgNode, datasets: Sequence[Dataset], source: CfgNode | None) -> None:
        """Set what the training boxes decide or, given its config, what a source model keeps."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def network(self) -> nn.Module:
        """The module whose state dict a checkpoint holds."""
        return self

    @abstractmethod
    def inherit(self, other: Any, origins: Sequence[int | None]) -> None:
        """
        Take the weights of a detector of this architecture. Each class gets the output that
        `origins` names among the other's classes, if any.
        """

    @abstractmethod
    def build_augmentation(self, cfg: CfgNode, pool: ImagePool) -> Augmentation:
        """Its own recipe."""

    @abstractmethod
    def pool_side(self, cfg: CfgNode) -> int:
        """The long side at which that recipe wants its images."""

    @abstractmethod
    def extract_features(self, batched_inputs: Inputs) -> dict[str, Tensor]:
        """:meth:`features` of a training batch, whose images may differ in size."""

    @abstractmethod
    def head_parameters(self) -> list[nn.Parameter]:
        """All that come after :meth:`head_inputs`."""

    def class_outputs(self, classes: Sequence[int]) -> dict[nn.Parameter, Tensor]:
        """For each parameter that has rows of single classes, a mask of those of `classes`."""
        raise NotImplementedError


class SplitDetector(Detector):
    """One whose training step comes in two halves, so that a method can work between them."""

    @abstractmethod
    def losses(
        self,
        features: dict[str, Tensor],
        instances: Sequence[Instances],
        image_weights: Tensor | None = None,
        unlabelled: Sequence[Unlabelled | None] = (),
    ) -> dict[str, Tensor]:
        """
        Args:
            instances: may weigh each box with `gt_cls_weight` and `gt_box_weight`, from 0 to 1.
            image_weights: `[N]`, 0 or 1. An image with 0 teaches nothing, not even background.
        """
