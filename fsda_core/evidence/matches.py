"""
pycocotools' matches, kept so that a set can be scored again with its images weighted. Shapes: N
images, D detections of a class, T thresholds of IoU from 0.5 to 0.95.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from detectron2.structures import Instances

from ..data import Dataset
from ..evaluation.coco import matched

RECALLS = np.linspace(0, 1, 101)
_IOUS = 10


@dataclass(frozen=True)
class ClassMatches:
    """One class's detections, best first. One on a crowd or a difficult box is neither kind."""

    scores: np.ndarray  # [D]
    images: np.ndarray  # [D] indices
    right: np.ndarray  # [T,D]
    wrong: np.ndarray  # [T,D]
    truths: np.ndarray  # [N]: how many boxes there are to find

    def precisions(self, weights: np.ndarray) -> np.ndarray:
        """`[T,101]` at :data:`RECALLS`, with each image counted `[N]` times. NaN without boxes."""
        if not (total := self.truths @ weights):
            return np.full((_IOUS, len(RECALLS)), np.nan)
        rows, counts = [], weights[self.images]
        for right, wrong in zip(self.right, self.wrong, strict=True):
            (places,) = np.nonzero(right & (counts > 0))
            hits, misses = counts[places].cumsum(), (counts * wrong).cumsum()[places]
            envelope = np.maximum.accumulate((hits / (hits + misses))[::-1])[::-1]
            rows.append(np.append(envelope, 0)[np.searchsorted(hits / total, RECALLS)])
        return np.array(rows)

    def counts(self, threshold: float) -> np.ndarray:
        """`[3,N]`: the right, wrong and missed boxes at IoU 0.5, above a score."""
        right, wrong = (
            np.bincount(self.images[kind[0] & (self.scores > threshold)], None, len(self.truths))
            for kind in (self.right, self.wrong)
        )
        return np.array([right, wrong, self.truths - right])


def match(dataset: Dataset, detections: Sequence[Instances]) -> dict[str, ClassMatches]:
    """For each class that has boxes to score. `pred_classes` index the set's classes."""
    count = len(dataset.records)
    entries = matched(dataset, detections, dataset.classes, max(map(len, detections))).evalImgs
    result = {}
    for name in dataset.scored_counts():
        start = dataset.classes.index(name) * count
        found = {i: entry for i, entry in enumerate(entries[start : start + count]) if entry}
        scores, hits, ignored = (
            np.concatenate([entry[key] for entry in found.values()], axis=-1)
            for key in ("dtScores", "dtMatches", "dtIgnore")
        )
        images = np.repeat(list(found), [len(entry["dtScores"]) for entry in found.values()])
        truths = np.zeros(count, int)
        truths[list(found)] = [np.sum(entry["gtIgnore"] == 0) for entry in found.values()]
        order = np.argsort(-scores, kind="stable")
        hits, counted = hits[:, order] > 0, ~ignored[:, order]
        result[name] = ClassMatches(
            scores[order], images[order], hits & counted, ~hits & counted, truths
        )
    return result
