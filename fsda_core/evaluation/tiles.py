"""Detecting small objects in a large frame, one tile at a time."""

import math
from collections.abc import Callable
from itertools import pairwise, product

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances

from ..data.tiling import tile_starts
from ..data.transforms import resized

SHARED_MARGIN = 4  # pixels in which both tiles keep a box, as they may not agree on its centre
SAME_OBJECT_IOU = 0.6


def detect_by_tiles(
    cfg: CfgNode, detect: Callable[[np.ndarray], Instances], image: np.ndarray
) -> Instances:
    """
    A box comes from the tile whose middle is nearest to it. That tile sees the whole of an object
    that is no larger than the overlap; the others' boxes, of its parts, are dropped.
    """
    side, tiles = cfg.INPUT.MAX_SIZE_TRAIN, cfg.INPUT.TILES
    original = np.array(image.shape[1::-1])
    size = np.maximum(1, (original * cfg.INPUT.MAX_SIZE_TEST / tiles.FRAME).round()).astype(int)
    frame, parts = resized(image, *size.tolist()), []
    axes = (_tiles_along(length, side, min(tiles.OVERLAP, side // 2)) for length in size)
    for (x, *across), (y, *down) in product(*axes):
        found = detect(frame[y : y + side, x : x + side])
        boxes = Boxes(found.pred_boxes.tensor + torch.tensor([x, y, x, y]))
        low, high = torch.tensor([across, down]).T
        own = ((boxes.get_centers() > low) & (boxes.get_centers() < high)).all(1)
        parts.append(Instances(image.shape[:2], **{**found.get_fields(), "pred_boxes": boxes})[own])
    found = Instances.cat(parts)
    found.pred_boxes.scale(*(original / size))
    keep = batched_nms(found.pred_boxes.tensor, found.scores, found.pred_classes, SAME_OBJECT_IOU)
    return found[keep[: cfg.TEST.DETECTIONS_PER_IMAGE]]


def _tiles_along(length: int, side: int, overlap: int) -> list[tuple[int, float, float]]:
    """Each tile's start, and the span of the centres that it keeps."""
    starts = tile_starts(length, side, overlap)
    borders = [-math.inf, *((a + side + b) / 2 for a, b in pairwise(starts)), math.inf]
    return [
        (start, low - SHARED_MARGIN, high + SHARED_MARGIN)
        for start, (low, high) in zip(starts, pairwise(borders), strict=True)
    ]
