"""Which anchors a run gets."""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ...config import require
from ...config.merge import as_lists
from ...data import Dataset
from ...log import logger
from .anchors import anchor_recall, fit_anchors

_WORRYING_RECALL = 0.9


def anchors_from_config(cfg: CfgNode) -> Tensor:
    try:
        anchors = torch.tensor(cfg.MODEL.YOLO.ANCHORS, dtype=torch.float32)
    except (TypeError, ValueError):
        anchors = torch.empty(0)
    valid = anchors.ndim == 3 and anchors.shape[::2] == (3, 2) and bool((anchors > 0).all())
    require(cfg, "MODEL.YOLO.ANCHORS", valid, "three equally long lists of [width, height]")
    return anchors


def choose_anchors(cfg: CfgNode, datasets: Sequence[Dataset], source: CfgNode | None) -> None:
    """Write a source model's anchors into `cfg`, or ones that fit the training boxes."""
    if source is not None:
        if as_lists(cfg.MODEL.YOLO.ANCHORS) != as_lists(source.MODEL.YOLO.ANCHORS):
            logger.warning("MODEL.YOLO.ANCHORS is not used: a source model keeps its own anchors.")
        cfg.MODEL.YOLO.ANCHORS = source.MODEL.YOLO.ANCHORS
    elif cfg.MODEL.YOLO.FIT_ANCHORS:
        _fit_anchors(cfg, datasets)
    _check_anchors(cfg, datasets)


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
