"""DINOv2 (Oquab et al., 2023) under an anchor-free head."""

from .backbone import DINOv2Backbone, build_dinov2_backbone
from .meta_arch import DINOv2Detector
from .pretrained import DEFAULT_START, STARTS

__all__ = ["DEFAULT_START", "STARTS", "DINOv2Backbone", "DINOv2Detector", "build_dinov2_backbone"]
