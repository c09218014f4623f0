"""
The scale of a set's images, from its boxes. Small objects in large frames are trained on in crops,
and predicted by overlapping tiles.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from .dataset import Dataset, objects

# An object's size is the side of a square of its area, in pixels of the network's input.
_TOO_SMALL = 12  # the finest cells are 8 pixels
_GOOD_SIZE = 20
_LEAST_GAIN = 1.5
_LEAST_CROP, _LEAST_OVERLAP = 320, 32
# A class with fewer boxes may be a slip of the labeller's, and decides nothing.
_LEAST_BOXES, _LEAST_SHARE = 3, 0.01
# For INPUT.OBJECT_SIZE.
_LEAST_SIDE, _MOST_SIDE, _MOST_ZOOM, _TOO_LARGE = 224, 640, 1.2, 140


def largest_side(cfg: CfgNode) -> int:
    """That of whole images, and of tiles."""
    return _MOST_SIDE if cfg.INPUT.OBJECT_SIZE else cfg.INPUT.MAX_SIZE_TRAIN


def choose_scale(
    dataset: Dataset, side: int, good_size: int = 0, per_class: bool = True
) -> float | None:
    """The scale at which to crop a set's images, or None if whole ones will do at `side`."""
    if not len(sizes := dataset.box_sizes()):
        return None
    sides = [max(r["width"], r["height"]) for r in dataset.records for _ in r["annotations"]]
    groups = _sizes_by_class(dataset) if per_class else [np.sqrt(sizes.prod(1))]
    whole, typical = side / np.median(sides), min(map(np.median, groups))
    # Never enlarged, and nearly every object must fit into the overlap of two tiles.
    scale = min(1.0, (good_size or _GOOD_SIZE) / typical, side / 2 / _largest(sizes))
    too_small = typical * whole < min(_TOO_SMALL, side / 16)
    return float(scale) if too_small and scale >= _LEAST_GAIN * whole else None


def choose_side(dataset: Dataset, object_size: int) -> int | None:
    """
    The long side at which three quarters of the smallest class measure `object_size`, unless the
    largest class would then outgrow the training crops.
    """
    if not dataset.box_counts():
        return None
    classes = _sizes_by_class(dataset, long_side=1)
    small, large = min(np.percentile(x, 25) for x in classes), max(map(np.median, classes))
    allowed = max(_TOO_LARGE / large, object_size / 2 / small)
    side = min(object_size / small, allowed, _MOST_ZOOM * _frame(dataset))
    return min(max(32 * round(side / 32), _LEAST_SIDE), _MOST_SIDE)


def at_side(dataset: Dataset, side: int | None) -> Dataset:
    if side is None:
        return dataset
    return replace(dataset, records=[{**record, "side": side} for record in dataset.records])


def side_of(dataset: Dataset) -> int | None:
    return dataset.records[0].get("side")


def borrowed(scale: float | None, dataset: Dataset, side: int) -> float | None:
    """The source's scale for a set without boxes, if its frames are large too."""
    return scale if scale and scale * _frame(dataset) >= _LEAST_GAIN * side else None


def at_scale(dataset: Dataset, scale: float | None) -> Dataset:
    if scale is None:
        return dataset
    return replace(dataset, records=[{**record, "scale": scale} for record in dataset.records])


def scale_of(dataset: Dataset) -> float | None:
    return dataset.records[0].get("scale")


def scaled_as(dataset: Dataset, other: Dataset | None) -> Dataset:
    return at_side(at_scale(dataset, scale_of(other)), side_of(other)) if other else dataset


def unscaled(dataset: Dataset) -> Dataset:
    records = [{k: v for k, v in r.items() if k not in ("scale", "side")} for r in dataset.records]
    return replace(dataset, records=records)


def kept_scale(cfg: CfgNode, dataset: Dataset) -> float | None:
    """That of the tiled model which a run starts from, if it suits `dataset` too."""
    if not (frame := cfg.INPUT.TILES.FRAME):
        return None
    scale, side = cfg.INPUT.MAX_SIZE_TEST / frame, largest_side(cfg)
    fits = scale * _largest(dataset.box_sizes()) <= side / 2
    return scale if fits and scale * _frame(dataset) > side else None


def tiling_spec(cfg: CfgNode, target: Dataset, datasets: Sequence[Dataset]) -> dict[str, Any]:
    """The config keys for training on `datasets`, and for predicting on images like `target`'s."""
    side = side_of(target) or largest_side(cfg)
    shapes = [(record["width"], record["height"]) for record in target.records]
    aspect = float(np.median(np.max(shapes, axis=1) / np.min(shapes, axis=1)))
    tiles = {"FRAME": 0, "OVERLAP": 0, "CROP": 0, "ASPECT": aspect}
    test_side = side if cfg.INPUT.TILES.FRAME or cfg.INPUT.OBJECT_SIZE else cfg.INPUT.MAX_SIZE_TEST
    if scale := scale_of(target):
        cropped = [dataset for dataset in datasets if scale_of(dataset) and dataset.box_counts()]
        largest = max((_largest(dataset.box_sizes(side)) for dataset in cropped), default=side)
        # As a long side, so that Detectron2's own predictor scales such frames rightly too.
        test_side = min(round(_frame(target) * scale), 8192)
        tiles["FRAME"] = round(test_side / scale)
        tiles["OVERLAP"] = min(max(_LEAST_OVERLAP, round(1.5 * largest)), side // 2)
        if all(map(scale_of, datasets)):  # small objects need little around them
            tiles["CROP"] = min(side, max(_LEAST_CROP, 32 * math.ceil(4 * largest / 32)))
    sides = {"INPUT.MAX_SIZE_TRAIN": side, "INPUT.MAX_SIZE_TEST": test_side}
    return sides | {f"INPUT.TILES.{key}": value for key, value in tiles.items()}


def least_crop(datasets: Sequence[Dataset], side: int) -> int:
    """The side of a square that holds nearly any one object, if images are trained on at `side`."""
    largest = max(_largest(dataset.box_sizes(side)) for dataset in datasets)
    return min(side, max(_LEAST_SIDE, 32 * round(largest / 32)))


def _sizes_by_class(dataset: Dataset, long_side: int | None = None) -> list[np.ndarray]:
    """Of the classes that have enough boxes, or else of all together."""
    sizes = defaultdict(list)
    for record in dataset.records:
        scale = long_side / max(record["width"], record["height"]) if long_side else 1
        for box in objects(record):
            x0, y0, x1, y1 = box["bbox"]
            sizes[box["category_id"]].append(scale * math.sqrt((x1 - x0) * (y1 - y0)))
    every = [size for own in sizes.values() for size in own]
    enough = max(_LEAST_BOXES, _LEAST_SHARE * len(every))
    return [np.array(own) for own in sizes.values() if len(own) >= enough] or [np.array(every)]


def _frame(dataset: Dataset) -> float:
    return float(np.median([max(record["width"], record["height"]) for record in dataset.records]))


def _largest(sizes: np.ndarray) -> float:
    return float(np.percentile(sizes.max(1), 95)) if len(sizes) else 0.0
