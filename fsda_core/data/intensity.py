"""Choosing the range of values that deep images are scaled to 8 bits from."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode

from ..errors import UserError, some_of
from .dataset import Dataset, Record
from .images import for_each_image, raw_picture
from .problems import Problems

Range = tuple[float, ...]

_SAMPLED_SIDE = 512
_FRACTIONS = 1.5  # no value of such an image reaches this


class _Spread(NamedTuple):
    """An image's values. Not the very extremes, which may be dead or hot pixels."""

    low: float
    median: float
    high: float

    def lost_under(self, range: Range) -> bool:
        """Whether `range` would leave the image mostly white, or all black."""
        black, white = range
        too_low = self.high <= black or (self.high < _FRACTIONS and white - black >= 255)
        return self.median > white or (too_low and self.low < self.high)


def with_intensity_range(
    dataset: Dataset, cfg: CfgNode | None, problems: Problems, training: bool
) -> Dataset:
    """
    Under the user's range, or else the model's. Without either, a training set gets one range for
    the model to store. In any other set no image's range depends on its neighbours.
    """
    raw = [record for record in dataset.records if "pixels" in record]
    if not raw or (cfg and cfg.INPUT.PIXELS.RANGE):
        return dataset
    measured = zip(raw, for_each_image(_measure, raw, "measuring images"), strict=True)
    if not (spreads := {record["file_name"]: spread for record, spread in measured if spread}):
        return dataset
    shared = tuple(cfg.INPUT.PIXELS.MEASURED_RANGE) if cfg else ()
    own = _range_for(spreads.values())
    unlike = bool(shared) and not comparable(shared, own)
    if training and (unlike or not shared):
        shared, unlike = own, False

    apart = {f: _range_for([s]) for f, s in spreads.items() if not shared or s.lost_under(shared)}
    if shared and apart:
        problems.warnings.append(
            f"{dataset.name}: the range {shared[0]:g} to {shared[1]:g} would turn {len(apart)} "
            f"images white or black ({some_of(apart, 3)}). Each keeps its own; "
            "INPUT.PIXELS.RANGE sets others."
        )
    elif unlike:
        problems.warnings.append(
            f"{dataset.name} has values from {own[0]:g} to {own[1]:g}, but is scaled like the "
            f"model's images, from {shared[0]:g} to {shared[1]:g}. If it comes from another kind "
            f"of sensor, pass INPUT.PIXELS.RANGE {own[0]:g},{own[1]:g}."
        )
    records = [_under(r, apart.get(r["file_name"], shared or own)) for r in dataset.records]
    return replace(dataset, records=records)


def for_training(dataset: Dataset, cfg: CfgNode | None) -> Dataset:
    """Images that were read without labels, in the one range that a training set has."""
    return with_intensity_range(dataset, cfg, Problems(), training=True)


def comparable(range: Range, own: Range) -> bool:
    """Whether images whose own range is `own` are neither burnt out nor black under `range`."""
    return 1 / 9 < (own[1] - range[0]) / (range[1] - range[0]) < 3


def with_range(dataset: Dataset, range: Range) -> Dataset:
    """In place of the set's range. An image that keeps its own goes on doing so."""
    old = range_of([dataset])
    records = [
        _under(record, range) if "pixels" in record and record["pixels"].range == old else record
        for record in dataset.records
    ]
    return replace(dataset, records=records)


def range_of(datasets: Sequence[Dataset]) -> Range:
    """The widest among the sets, or none if they have 8 bits."""
    ranges = {r["pixels"].range for data in datasets for r in data.records if "pixels" in r} - {()}
    return max(ranges, key=lambda range: range[1] - range[0], default=())


def _under(record: Record, range: Range) -> Record:
    if "pixels" not in record:
        return record
    return {**record, "pixels": replace(record["pixels"], range=range)}


def _measure(record: Record) -> _Spread | None:
    try:
        picture = raw_picture(record)
    except UserError:
        return None  # reported with the other damaged images
    if not picture.is_deep:
        return None
    step = math.ceil(max(picture.values.shape) / _SAMPLED_SIDE)
    sample = picture.values[::step, ::step].astype(np.float64)
    shown = np.isfinite(sample)
    if picture.opacity is not None:
        shown &= picture.opacity[::step, ::step] > 0
    if not shown.any():
        return _Spread(math.nan, math.nan, math.nan)
    return _Spread(*np.percentile(sample[shown], [0.01, 50, 99.99]).tolist())


def _range_for(spreads: Collection[_Spread]) -> Range:
    with_data = [spread for spread in spreads if not math.isnan(spread.low)]
    low = min((spread.low for spread in with_data), default=0.0)
    high = max((spread.high for spread in with_data), default=0.0)
    # The sensor's full range: 1 for fractions, 4095 for 12 bits.
    black = min(low, 0.0)
    white = 1.0 if high < _FRACTIONS else 2.0 ** math.ceil(math.log2(high + 1)) - 1
    narrow = 0 < 16 * (high - low) < white - black  # as with a large offset, or tiny floats
    return (low, high) if narrow else (black, white)
