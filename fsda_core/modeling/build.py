import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, build_model

from ..config import require, require_choice
from .yolo import YOLOv5


def build_detector(cfg: CfgNode) -> YOLOv5:
    """The detector that `cfg` describes, with random weights, on its device."""
    require_choice(cfg, "MODEL.META_ARCHITECTURE", ["YOLOv5"])
    registered = cfg.MODEL.BACKBONE.NAME in BACKBONE_REGISTRY
    require(cfg, "MODEL.BACKBONE.NAME", registered, "a registered backbone")
    return build_model(cfg).to(memory_format=torch.channels_last)
