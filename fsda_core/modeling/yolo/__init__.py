"""The three-level, anchor-based YOLOv5."""

from . import importer  # noqa: F401
from .backbone import CSPDarknet, build_yolov5_backbone
from .meta_arch import YOLOv5
from .timm_backbone import build_timm_backbone

__all__ = ["CSPDarknet", "YOLOv5", "build_timm_backbone", "build_yolov5_backbone"]
