"""What training, saving and prediction ask of a detector, whichever kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from detectron2.config import CfgNode
from detectron2.modeling import Backbone
from detectron2.structures import Instances
from torch import Tensor, nn

from ..data import Dataset
from ..data.batches import Augmentation
from ..data.pool import ImagePool
from ..data.sample import Unlabelled

Inputs = Sequence[dict[str, Any]]


class Detector(nn.Module, ABC):
    """
    Takes Detectron2's batched inputs, with RGB images in 0..255. Returns a dict of losses in
    training, and otherwise one `{"instances": Instances}` for each image, at its original size.
    """

    # The config keys and sections that define this kind of detector, which its checkpoints hold.
    CONFIG_KEYS: ClassVar[tuple[str, ...]]

    classes: list[str]
    backbone: Backbone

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

    @property
    @abstractmethod
    def max_detections(self) -> int: ...

    @abstractmethod
    def for_prediction(self, threshold: float) -> "Detector":
        """A view of this detector that reports each object once, if it scores above `threshold`."""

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
    def head_inputs(self, batched_inputs: Inputs) -> list[Tensor]:
        """The feature maps that the prediction layers read, for a training batch."""

    @abstractmethod
    def head_parameters(self) -> list[nn.Parameter]:
        """All that come after :meth:`head_inputs`."""

    def class_outputs(self, classes: Sequence[int]) -> dict[nn.Parameter, Tensor]:
        """For each parameter that has rows of single classes, a mask of those of `classes`."""
        raise NotImplementedError


class SplitDetector(Detector):
    """One whose training step comes in two halves, so that a method can work between them."""

    @abstractmethod
    def extract_features(self, batched_inputs: Inputs) -> dict[str, Tensor]:
        """The backbone's maps of a training batch, padded only right and below: boxes hold."""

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
