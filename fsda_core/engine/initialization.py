"""The detector that a run starts from."""

from collections.abc import Sequence

from detectron2.config import CfgNode
from torch import nn

from ..checkpoint import Checkpoint, read_checkpoint
from ..config import with_settings
from ..data import Dataset
from ..data.classes import find_classes, missing_classes
from ..errors import UserError, some_of
from ..log import logger
from ..modeling import Detector, ImageNetBackbone, build_detector, detector_type
from .run_data import labelled_classes


def initialize_detector(cfg: CfgNode, datasets: Sequence[Dataset]) -> tuple[Detector, CfgNode]:
    """The detector for these training sets, and a config with what they decide of it."""
    checkpoint = read_checkpoint(cfg.MODEL.WEIGHTS).named(cfg) if cfg.MODEL.WEIGHTS else None
    source, classes = None, labelled_classes(datasets)
    if cfg.MODEL.FROM_SOURCE_MODEL:
        source = _source_config(cfg, checkpoint, datasets)
        new = missing_classes(classes, source.MODEL.CLASSES) if cfg.SOLVER.MAX_ITER else []
        classes = source.MODEL.CLASSES + new
    cfg = with_settings(cfg, {"MODEL.CLASSES": classes})
    cfg = with_settings(cfg, detector_type(cfg).spec_for(cfg, datasets, source))

    detector = build_detector(cfg)
    if checkpoint is not None:
        _carry_over(checkpoint.build(cfg), detector)
    elif backbone := _imagenet_backbone(cfg, detector):
        backbone.load_pretrained()
    return detector, cfg


def learning_rate_factors(cfg: CfgNode, detector: Detector) -> dict[nn.Parameter, float]:
    """Each parameter's multiple of the learning rate. Those not listed have 1."""
    solver = cfg.SOLVER
    if cfg.MODEL.WEIGHTS:
        # Early layers must follow a new camera's colours and textures. Late ones know objects,
        # and a few hundred images make them forget.
        first, last = solver.BACKBONE_LR_FACTORS
        layers = list(detector.backbone.parameters())
        factors = {p: first * (last / first) ** (i / len(layers)) for i, p in enumerate(layers)}
        return factors | dict.fromkeys(detector.head_parameters(), solver.HEAD_LR_FACTOR)
    backbone = _imagenet_backbone(cfg, detector)
    trained = set(backbone.pretrained_parameters() if backbone else ())
    return {p: solver.UNTRAINED_LR_FACTOR for p in detector.parameters() if p not in trained}


def _imagenet_backbone(cfg: CfgNode, detector: Detector) -> ImageNetBackbone | None:
    backbone = detector.backbone
    return (
        backbone if isinstance(backbone, ImageNetBackbone) and cfg.MODEL.TIMM.PRETRAINED else None
    )


def _source_config(
    cfg: CfgNode, checkpoint: Checkpoint | None, datasets: Sequence[Dataset]
) -> CfgNode:
    if checkpoint is None:
        raise UserError(
            "This config adapts a trained source detector: give its file as MODEL.WEIGHTS. "
            "To train on both domains from the start, pass MODEL.FROM_SOURCE_MODEL False."
        )
    own = checkpoint.config(
        ["MODEL.DEVICE", cfg.MODEL.DEVICE, "MODEL.CLASSES", checkpoint.classes(cfg)]
    )
    for dataset in datasets:
        if dataset.labelled:
            dataset.require_class_among(own.MODEL.CLASSES, f"the source model {checkpoint.path}")
    return own


def _carry_over(start: Detector, detector: Detector) -> None:
    if detector.classes == start.classes:
        origins: Sequence[int | None] = range(len(start.classes))  # right even if names repeat
    else:
        origins = find_classes(detector.classes, start.classes)
        if new := missing_classes(detector.classes, start.classes):
            logger.info(f"The starting weights have no {some_of(new)}: those outputs start afresh.")
    detector.inherit(start, origins)
