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


def choose_anchors(cfg: CfgNode, datasets: Sequence[Dataset], source: CfgNode | None) -> list:
    """A source model's anchors, or ones that fit the training boxes."""
    anchors = cfg.MODEL.YOLO.ANCHORS
    if source is not None:
        if as_lists(anchors) != as_lists(source.MODEL.YOLO.ANCHORS):
            logger.warning("MODEL.YOLO.ANCHORS is not used: a source model keeps its own anchors.")
        anchors = source.MODEL.YOLO.ANCHORS
    elif cfg.MODEL.YOLO.FIT_ANCHORS:
        anchors = _fitted(cfg, datasets)
    else:
        anchors_from_config(cfg)
    for dataset in datasets:
        if dataset.labelled and cfg.SOLVER.MAX_ITER:
            recall = anchor_recall(_box_sizes(cfg, [dataset]), torch.tensor(anchors))
            if recall < _WORRYING_RECALL:
                logger.warning(
                    f"Only {recall:.0%} of the boxes in {dataset.name} are near an anchor's size; "
                    "the others will hardly be learnt. Try another --size."
                )
    return anchors


def _fitted(cfg: CfgNode, datasets: Sequence[Dataset]) -> list:
    sizes, anchors = _box_sizes(cfg, datasets), anchors_from_config(cfg)
    if (fitted := fit_anchors(sizes, anchors)).equal(anchors):
        return cfg.MODEL.YOLO.ANCHORS
    before, after = (anchor_recall(sizes, choice) for choice in (anchors, fitted))
    logger.info(f"Fitted the anchors: they match {after:.1%} of the boxes, from {before:.1%}.")
    return fitted.double().round(decimals=2).tolist()


def _box_sizes(cfg: CfgNode, datasets: Sequence[Dataset]) -> torch.Tensor:
    return torch.cat(
        [torch.tensor(d.box_sizes(cfg.INPUT.MAX_SIZE_TRAIN)) for d in datasets]
    ).float()
