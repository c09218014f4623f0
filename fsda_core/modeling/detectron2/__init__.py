"""Detectron2's own detectors, wrapped to keep the contract."""

from detectron2.modeling import GeneralizedRCNN, RetinaNet

from . import importer  # noqa: F401
from .rcnn import RCNNDetector
from .retinanet import RetinaNetDetector
from .wrapper import Detectron2Detector

# Each serves its meta-architecture's subclasses too.
WRAPPERS: dict[type, type[Detectron2Detector]] = {
    GeneralizedRCNN: RCNNDetector,
    RetinaNet: RetinaNetDetector,
}

__all__ = ["WRAPPERS", "Detectron2Detector", "RCNNDetector", "RetinaNetDetector"]
