from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY

from ..config import require
from .detector import Detector
from .detectron2 import WRAPPERS


def detector_type(cfg: CfgNode) -> type[Detector]:
    name = cfg.MODEL.META_ARCHITECTURE
    require(cfg, "MODEL.META_ARCHITECTURE", name in META_ARCH_REGISTRY, "a registered detector")
    kind = META_ARCH_REGISTRY.get(name)
    bases = getattr(kind, "__mro__", ())
    if Detector in bases:
        return kind
    wrappers = [WRAPPERS[base] for base in bases if base in WRAPPERS]
    expectation = "a Faster R-CNN, a RetinaNet or a subclass of fsda_core.modeling.Detector"
    require(cfg, "MODEL.META_ARCHITECTURE", bool(wrappers), expectation)
    return wrappers[0]


def build_detector(cfg: CfgNode) -> Detector:
    """The detector that `cfg` describes, with random weights, on its device."""
    registered = cfg.MODEL.BACKBONE.NAME in BACKBONE_REGISTRY
    require(cfg, "MODEL.BACKBONE.NAME", registered, "a registered backbone")
    require(cfg, "MODEL.CLASSES", bool(cfg.MODEL.CLASSES), "the names of the detector's classes")
    (kind := detector_type(cfg)).check_config(cfg)
    return kind.build(cfg)
