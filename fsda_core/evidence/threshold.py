from collections.abc import Iterable

import numpy as np

from .comparison import Comparison
from .matches import ClassMatches, match

_CANDIDATES = np.arange(1, 19) / 20
_AS_GOOD = 0.02  # of F1


def recommend_threshold(comparison: Comparison, method: str) -> float | None:
    """From `method`'s boxes as `fsda predict` gives them. None if it finds nothing."""
    everything = range(len(comparison.dataset.records))
    found = comparison.detect(method, everything, threshold=_CANDIDATES[0])
    return best_threshold(match(comparison.dataset, found).values())


def best_threshold(classes: Iterable[ClassMatches]) -> float | None:
    """The middle of the good ones. On a few images the best itself is luck."""
    good = good_thresholds(classes)
    return good[len(good) // 2] if good else None


def good_thresholds(classes: Iterable[ClassMatches]) -> list[float]:
    """Those whose F1 is near the best, from the lowest. There are none if nothing is found."""
    counts = np.sum([[c.counts(score).sum(1) for score in _CANDIDATES] for c in classes], axis=0)
    right, wrong, missed = counts.T
    if not right.any():
        return []
    f1 = 2 * right / (2 * right + wrong + missed)
    return _CANDIDATES[f1 >= f1.max() - _AS_GOOD].tolist()
