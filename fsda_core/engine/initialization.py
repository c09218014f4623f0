"""The detector that a run starts from."""

from collections.abc import Sequence

from detectron2.config import CfgNode

from ..checkpoint import Checkpoint, read_checkpoint
from ..config import with_settings
from ..data import Dataset
from ..data.classes import find_classes, missing_classes
from ..errors import UserError, some_of
from ..log import logger
from ..modeling import Detector, build_detector, detector_type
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
    elif backbone := detector.pretrained_backbone(cfg):
        backbone.load_pretrained()
    return detector, cfg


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
