"""The detector that a run starts from."""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from torch import nn

from ..checkpoint import Checkpoint, read_checkpoint
from ..config.merge import as_lists
from ..data import Dataset
from ..data.classes import find_classes, missing_classes
from ..errors import UserError, some_of
from ..log import logger
from ..modeling import TimmBackbone, YOLOv5, build_detector
from ..modeling.yolo.anchors import anchor_recall, fit_anchors
from ..modeling.yolo.meta_arch import anchors_from_config
from .run_data import labelled_classes

_WORRYING_RECALL = 0.9


def initialize_detector(cfg: CfgNode, datasets: Sequence[Dataset]) -> YOLOv5:
    """Build the detector for these training sets, writing what they decide into `cfg`."""
    start = read_checkpoint(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None
    if cfg.MODEL.FROM_SOURCE_MODEL:
        _keep_source_model(cfg, start, datasets)
    else:
        cfg.MODEL.CLASSES = labelled_classes(datasets)
        if cfg.MODEL.YOLO.FIT_ANCHORS:
            _fit_anchors(cfg, datasets)
    _check_anchors(cfg, datasets)

    detector = build_detector(cfg)
    if start is not None:
        _carry_over(start.build(cfg), detector)
    elif isinstance(detector.backbone, TimmBackbone) and cfg.MODEL.TIMM.PRETRAINED:
        detector.backbone.load_pretrained()
    return detector


def untrained_parameters(cfg: CfgNode, detector: YOLOv5) -> set[nn.Parameter]:
    """Those that :func:`initialize_detector` leaves wholly random."""
    if cfg.MODEL.WEIGHTS:
        return set()
    if isinstance(detector.backbone, TimmBackbone) and cfg.MODEL.TIMM.PRETRAINED:
        return set(detector.parameters()) - set(detector.backbone.body.parameters())
    return set(detector.parameters())


def _keep_source_model(cfg: CfgNode, start: Checkpoint | None, datasets: Sequence[Dataset]) -> None:
    if start is None:
        raise UserError(
            "This config adapts a trained source detector: give its file as MODEL.WEIGHTS. "
            "To train on both domains from the start, pass MODEL.FROM_SOURCE_MODEL False."
        )
    own = start.config(["MODEL.DEVICE", cfg.MODEL.DEVICE]).MODEL
    for dataset in datasets:
        if dataset.labelled:
            dataset.require_class_among(own.CLASSES, f"the source model {start.path}")
    if as_lists(cfg.MODEL.YOLO.ANCHORS) != as_lists(own.YOLO.ANCHORS):
        logger.warning("MODEL.YOLO.ANCHORS is not used: a source model keeps its own anchors.")
    cfg.MODEL.YOLO.ANCHORS = own.YOLO.ANCHORS
    cfg.MODEL.CLASSES = own.CLASSES
    if cfg.SOLVER.MAX_ITER == 0 or not (labelled := labelled_classes(datasets)):
        return
    cfg.MODEL.CLASSES = own.CLASSES + missing_classes(labelled, own.CLASSES)
    if untaught := missing_classes(own.CLASSES, labelled):
        logger.warning(f"No training box is a {some_of(untaught)}: the detector will forget them.")


def _fit_anchors(cfg: CfgNode, datasets: Sequence[Dataset]) -> None:
    sizes, anchors = _box_sizes(cfg, datasets), anchors_from_config(cfg)
    fitted = fit_anchors(sizes, anchors)
    if not fitted.equal(anchors):
        before, after = (anchor_recall(sizes, choice) for choice in (anchors, fitted))
        logger.info(f"Fitted the anchors: they match {after:.1%} of the boxes, from {before:.1%}.")
        cfg.MODEL.YOLO.ANCHORS = fitted.double().round(decimals=2).tolist()


def _check_anchors(cfg: CfgNode, datasets: Sequence[Dataset]) -> None:
    for dataset in datasets:
        if dataset.labelled and cfg.SOLVER.MAX_ITER:
            recall = anchor_recall(_box_sizes(cfg, [dataset]), anchors_from_config(cfg))
            if recall < _WORRYING_RECALL:
                logger.warning(
                    f"Only {recall:.0%} of the boxes in {dataset.name} are near an anchor's size; "
                    "the others will hardly be learnt. Try another --size."
                )


def _box_sizes(cfg: CfgNode, datasets: Sequence[Dataset]) -> torch.Tensor:
    return torch.cat(
        [torch.tensor(d.box_sizes(cfg.INPUT.MAX_SIZE_TRAIN)) for d in datasets]
    ).float()


def _carry_over(start: YOLOv5, detector: YOLOv5) -> None:
    detector.backbone.load_state_dict(start.backbone.state_dict())
    detector.neck.load_state_dict(start.neck.state_dict())
    if detector.classes == start.classes:
        origins: Sequence[int | None] = range(len(start.classes))  # right even if names repeat
    else:
        origins = find_classes(detector.classes, start.classes)
        if new := missing_classes(detector.classes, start.classes):
            logger.info(f"The starting weights have no {some_of(new)}: those outputs start afresh.")
    detector.head.inherit(start.head, origins)
