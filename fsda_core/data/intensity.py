"""Choosing the range of values that deep images are scaled to 8 bits from."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from detectron2.config import CfgNode

from .dataset import Dataset
from .images import raw_values
from .problems import Problems

Range = tuple[float, ...]

_SAMPLED_IMAGES, _SAMPLED_SIDE = 8, 512


def with_intensity_range(dataset: Dataset, cfg: CfgNode | None, problems: Problems) -> Dataset:
    """Under the user's range, or else the model's, or its own if that is for another depth."""
    if not any("pixels" in record for record in dataset.records):
        return dataset
    if cfg and cfg.INPUT.PIXELS.RANGE:
        return dataset
    given = tuple(cfg.INPUT.PIXELS.MEASURED_RANGE) if cfg else ()
    own = _measure(dataset)
    if given and own and not comparable(given, own):
        problems.warnings.append(
            f"{dataset.name} has values from {own[0]:g} to {own[1]:g}, and the model's images had "
            f"{given[0]:g} to {given[1]:g}. It keeps its own; INPUT.PIXELS.RANGE sets others."
        )
        given = ()
    return with_range(dataset, given or own)


def comparable(range: Range, own: Range) -> bool:
    """Whether images whose own range is `own` are neither burnt out nor black under `range`."""
    return 1 / 9 < (own[1] - range[0]) / (range[1] - range[0]) < 3


def with_range(dataset: Dataset, range: Range) -> Dataset:
    records = [
        {**record, "pixels": replace(record["pixels"], range=range)}
        if "pixels" in record
        else record
        for record in dataset.records
    ]
    return replace(dataset, records=records)


def range_of(datasets: Sequence[Dataset]) -> Range:
    """The widest among the sets, or none if they have 8 bits."""
    ranges = {r["pixels"].range for data in datasets for r in data.records if "pixels" in r} - {()}
    return max(ranges, key=lambda range: range[1] - range[0], default=())


def _measure(dataset: Dataset) -> Range:
    records = [record for record in dataset.records if "pixels" in record]
    extremes = []
    for record in records[:: math.ceil(len(records) / _SAMPLED_IMAGES)]:
        values = raw_values(record)
        step = math.ceil(max(values.shape) / _SAMPLED_SIDE)
        sample = values[::step, ::step].astype(np.float64)
        if values.dtype != np.uint8:
            finite = sample[np.isfinite(sample)]
            # Not the very extremes, which may be dead or hot pixels.
            extremes.append(np.percentile(finite, [0.01, 99.99]) if finite.size else np.zeros(2))
    if not extremes:
        return ()
    low, high = float(np.min(extremes)), float(np.max(extremes))
    # The sensor's full range: 1 for fractions, 4095 for 12 bits.
    black, white = min(low, 0.0), 1.0 if high < 1.5 else 2.0 ** math.ceil(math.log2(high + 1)) - 1
    narrow = 0 < 16 * (high - low) < white - black  # as with a large offset, or tiny floats
    return (low, high) if narrow else (black, white)
