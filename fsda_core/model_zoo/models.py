from detectron2.config import CfgNode

from .. import checkpoint
from ..checkpoint.zoo_files import get_checkpoint_file, get_config_file
from ..config import merge_values, read_file
from ..modeling import Detector, build_detector


def get_config(name: str, trained: bool = False) -> CfgNode:
    """A detector's config. `MODEL.WEIGHTS` is its trained file if `trained`, else empty."""
    config_file, weights = get_config_file(name), get_checkpoint_file(name)
    cfg = checkpoint.load_config(weights)
    merge_values(cfg, read_file(config_file), config_file)
    cfg.MODEL.WEIGHTS = weights if trained else ""
    return cfg


def get(name: str, trained: bool = False, device: str | None = None) -> Detector:
    """The detector itself: in evaluation mode if `trained`, else with random weights."""
    cfg = get_config(name, trained)
    cfg.MODEL.DEVICE = device or cfg.MODEL.DEVICE
    if trained:
        return checkpoint.read_checkpoint(cfg.MODEL.WEIGHTS).build(cfg)
    return build_detector(cfg)
