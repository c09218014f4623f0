"""Several methods on one labelled set, with intervals from a paired bootstrap."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances

from ..checkpoint import read_checkpoint
from ..data import Dataset
from ..data.classes import find_classes
from ..evaluation import Scores, coco_scores
from ..evaluation.coco import read_results
from ..inference import detect_records
from .matches import match

# The rows that are not adapted, and what a sentence calls each.
SOURCE_ONLY, START = "source-only", "start"
BASELINES = {SOURCE_ONLY: "the source detector", START: "the starting detector"}
CONFIDENCE = 0.9
_RESAMPLES = 200


class Interval(NamedTuple):
    """In points of AP. The bounds are None where there is nothing to resample."""

    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Contender:
    """
    Attributes:
        models: for each image, the checkpoint to run on it.
        results: the COCO results that scoring it has left, if any.
    """

    models: Sequence[Path]
    results: Path | None = None


class Comparison:
    def __init__(
        self,
        cfg: CfgNode,
        dataset: Dataset,
        contenders: Mapping[str, Contender],
        groups: Sequence[int] | None = None,
    ) -> None:
        """Images with one number in `groups` are near copies, and count as one sample."""
        self.cfg, self.dataset, self.contenders = cfg, dataset, contenders
        everything = range(len(dataset.records))
        self.groups = np.unique(everything if groups is None else groups, return_inverse=True)[1]
        self.detections = {
            method: read_results(dataset, contender.results)
            if contender.results
            else self.detect(method, everything)
            for method, contender in contenders.items()
        }
        self.matches = {method: match(dataset, found) for method, found in self.detections.items()}

        count = self.groups.max() + 1
        drawn = np.random.default_rng(0).multinomial(count, [1 / count] * count, _RESAMPLES)
        weights = np.vstack([np.ones(count), drawn])[:, self.groups]
        # [1 + resamples, classes, IoU thresholds]; the first is the set as it is.
        self._tables = {
            method: 100
            * np.array([[c.precisions(w).mean(1) for c in classes.values()] for w in weights])
            for method, classes in self.matches.items()
        }
        # The row to beat.
        rivals = (row for row in BASELINES if row in contenders)
        self.baseline = max(rivals, key=lambda row: self.score(row).value, default="")

    def detect(
        self, method: str, indices: Sequence[int], threshold: float | None = None
    ) -> list[Instances]:
        """In the set's classes: as for scoring or, with a `threshold`, as `fsda predict` does."""
        models, found = self.contenders[method].models, {}
        for model in dict.fromkeys(models[index] for index in indices):
            detector = read_checkpoint(model).build(self.cfg)
            detector = detector if threshold is None else detector.for_prediction(threshold)
            own = [index for index in indices if models[index] == model]
            places = find_classes(detector.classes, self.dataset.classes)
            categories = torch.tensor([-1 if place is None else place for place in places])
            records = [self.dataset.records[index] for index in own]
            for index, boxes in zip(own, detect_records(detector, records), strict=True):
                boxes.pred_classes = categories[boxes.pred_classes]
                found[index] = boxes[boxes.pred_classes >= 0]
        return [found[index] for index in indices]

    def scores(self, method: str) -> Scores:
        found = self.detections[method]
        return coco_scores(self.dataset, found, self.dataset.classes, max(map(len, found)))

    def score(self, method: str, key: str = "AP", name: str | None = None) -> Interval:
        """`key` is "AP" or "AP50", of all classes or of the one called `name`."""
        return self._interval(self._resampled(method, key, name), lowest=0)

    def gain(
        self, method: str, key: str = "AP", name: str | None = None, over: str | None = None
    ) -> Interval:
        """By default over the baseline. Both rows get the same resamples."""
        after, before = (self._resampled(row, key, name) for row in (method, over or self.baseline))
        return self._interval(after - before, lowest=-100)

    def samples_of_classes(self) -> dict[str, int]:
        """How many groups of images show each class."""
        classes = next(iter(self.matches.values()))
        return {name: len(set(self.groups[c.truths > 0])) for name, c in classes.items()}

    def _resampled(self, method: str, key: str, name: str | None) -> np.ndarray:
        table = self._tables[method]
        table = table[..., 0] if key == "AP50" else table.mean(2)
        if name is not None:
            table = table[:, [list(self.matches[method]).index(name)]]
        return np.nanmean(table[~np.isnan(table).all(1)], axis=1)

    def _interval(self, values: np.ndarray, lowest: float) -> Interval:
        """Student's, since the percentiles of a bootstrap of eight images are far too narrow."""
        value, count = float(values[0]), self.groups.max() + 1
        if count < 2:
            return Interval(value, None, None)
        error = values[1:].std(ddof=1) * math.sqrt(count / (count - 1))
        margin = float(scipy.special.stdtrit(count - 1, (1 + CONFIDENCE) / 2) * error)
        return Interval(value, max(value - margin, lowest), min(value + margin, 100))
