"""The three-level, anchor-based YOLOv5."""

from .backbone import CSPDarknet, build_yolov5_backbone
from .meta_arch import YOLOv5

__all__ = ["CSPDarknet", "YOLOv5", "build_yolov5_backbone"]
