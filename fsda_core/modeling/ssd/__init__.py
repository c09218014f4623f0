"""SSD (Liu et al., ECCV 2016): SSD300-VGG16, torchvision's SSDLite, and a light one of our own."""

from . import importer  # noqa: F401
from .backbones import build_ssd_timm_backbone, build_ssd_vgg16_backbone, build_ssdlite_backbone
from .meta_arch import SSD

__all__ = ["SSD", "build_ssd_timm_backbone", "build_ssd_vgg16_backbone", "build_ssdlite_backbone"]
