"""Small objects in large frames: training on crops, and predicting by overlapping tiles."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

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
    return scale if scale and scale * _frame(dataset) >= _LEAST_GAIN * side else None


def at_scale(dataset: Dataset, scale: float | None) -> Dataset:
    if scale is None:
        return dataset
    return replace(dataset, records=[{**record, "scale": scale} for record in dataset.records])


def scale_of(dataset: Dataset) -> float | None:
    return dataset.records[0].get("scale")


def kept_scale(cfg: CfgNode, dataset: Dataset) -> float | None:
    """That of the tiled model which a run starts from, if it suits `dataset` too."""
    if not (frame := cfg.INPUT.TILES.FRAME):
        return None
    scale, side = cfg.INPUT.MAX_SIZE_TEST / frame, cfg.INPUT.MAX_SIZE_TRAIN
    fits = scale * _largest(dataset.box_sizes()) <= side / 2
    return scale if fits and scale * _frame(dataset) > side else None


def tiling_spec(cfg: CfgNode, target: Dataset, datasets: Sequence[Dataset]) -> dict[str, Any]:
    """The config keys for training on `datasets`, and for predicting on images like `target`'s."""
    side, shapes = cfg.INPUT.MAX_SIZE_TRAIN, [(r["width"], r["height"]) for r in target.records]
    aspect = float(np.median(np.max(shapes, axis=1) / np.min(shapes, axis=1)))
    tiles = {"FRAME": 0, "OVERLAP": 0, "CROP": 0, "ASPECT": aspect}
    test_side = side if cfg.INPUT.TILES.FRAME else cfg.INPUT.MAX_SIZE_TEST
    if scale := scale_of(target):
        cropped = [dataset for dataset in datasets if scale_of(dataset) and dataset.box_counts()]
        largest = max((_largest(dataset.box_sizes(side)) for dataset in cropped), default=side)
        # As a long side, so that Detectron2's own predictor scales such frames rightly too.
        test_side = min(round(_frame(target) * scale), 8192)
        tiles["FRAME"] = round(test_side / scale)
        tiles["OVERLAP"] = min(max(_LEAST_OVERLAP, round(1.5 * largest)), side // 2)
        if all(map(scale_of, datasets)):  # small objects need little around them
            tiles["CROP"] = min(side, max(_LEAST_CROP, 32 * math.ceil(4 * largest / 32)))
    return {"INPUT.MAX_SIZE_TEST": test_side, **{f"INPUT.TILES.{k}": v for k, v in tiles.items()}}


def _frame(dataset: Dataset) -> float:
    return float(np.median([max(record["width"], record["height"]) for record in dataset.records]))


def _largest(sizes: np.ndarray) -> float:
    return float(np.percentile(sizes.max(1), 95)) if len(sizes) else 0.0
