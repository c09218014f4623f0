"""Small objects in large frames: training on crops, and predicting by overlapping tiles."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from detectron2.config import CfgNode

from .dataset import Dataset

# An object's size is the side of a square of its area, in pixels of the network's input.
_TOO_SMALL = 12  # the finest cells are 8 pixels
_GOOD_SIZE = 20
_LEAST_GAIN = 1.5
_LEAST_CROP, _LEAST_OVERLAP = 320, 32


def choose_scale(dataset: Dataset, side: int) -> float | None:
    """The scale at which to crop a set's images, or None if whole ones will do at `side`."""
    if not len(sizes := dataset.box_sizes()):
        return None
    sides = [max(r["width"], r["height"]) for r in dataset.records for _ in r["annotations"]]
    whole, typical = side / np.median(sides), np.median(np.sqrt(sizes.prod(1)))
    # Never enlarged, and nearly every object must fit into the overlap of two tiles.
    scale = min(1.0, _GOOD_SIZE / typical, side / 2 / _largest(sizes))
    too_small = typical * whole < min(_TOO_SMALL, side / 16)
    return float(scale) if too_small and scale >= _LEAST_GAIN * whole else None


def borrowed(scale: float | None, dataset: Dataset, side: int) -> float | None:
    """The source's scale for a set without boxes, if its frames are large too."""
    frame = np.median([max(record["width"], record["height"]) for record in dataset.records])
    return scale if scale and scale * frame >= _LEAST_GAIN * side else None


def at_scale(dataset: Dataset, scale: float | None) -> Dataset:
    if scale is None:
        return dataset
    return replace(dataset, records=[{**record, "scale": scale} for record in dataset.records])


def scale_of(dataset: Dataset) -> float | None:
    return dataset.records[0].get("scale")


def record_tiling(cfg: CfgNode, target: Dataset, datasets: Sequence[Dataset]) -> None:
    """Write into `cfg` how to train on `datasets`, and to predict on images like `target`'s."""
    tiles, side = cfg.INPUT.TILES, cfg.INPUT.MAX_SIZE_TRAIN
    if tiles.FRAME:  # of the model that this run starts from
        tiles.FRAME, tiles.OVERLAP, cfg.INPUT.MAX_SIZE_TEST = 0, 0, side
    tiles.CROP = 0
    if (scale := scale_of(target)) is None:
        return
    cropped = [dataset for dataset in datasets if scale_of(dataset) and dataset.box_counts()]
    largest = max(_largest(dataset.box_sizes(side)) for dataset in cropped)
    frame = float(np.median([max(record["width"], record["height"]) for record in target.records]))
    # As a long side, so that Detectron2's own predictor scales such frames rightly too.
    cfg.INPUT.MAX_SIZE_TEST = min(round(frame * scale), 8192)
    tiles.FRAME = round(cfg.INPUT.MAX_SIZE_TEST / scale)
    tiles.OVERLAP = min(max(_LEAST_OVERLAP, round(1.5 * largest)), side // 2)
    if all(map(scale_of, datasets)):  # small objects need little around them
        tiles.CROP = min(side, max(_LEAST_CROP, 32 * math.ceil(4 * largest / 32)))


def _largest(sizes: np.ndarray) -> float:
    return float(np.percentile(sizes.max(1), 95)) if len(sizes) else 0.0
