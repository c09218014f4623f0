"""The plain detectors. Importing this package registers them with Detectron2."""

from .build import build_detector
from .timm_backbone import TimmBackbone, build_timm_backbone
from .yolo import YOLOv5

__all__ = ["TimmBackbone", "YOLOv5", "build_detector", "build_timm_backbone"]
