"""The plain detectors. Importing this package registers them with Detectron2."""

from . import timm_fpn  # noqa: F401
from .build import build_detector, detector_type
from .detector import Detector, Recipe
from .dinov2 import DINOv2Detector
from .imagenet import ImageNetBackbone
from .ssd import SSD
from .yolo import YOLOv5

__all__ = [
    "SSD",
    "DINOv2Detector",
    "Detector",
    "ImageNetBackbone",
    "Recipe",
    "YOLOv5",
    "build_detector",
    "detector_type",
]
