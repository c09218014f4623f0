"""Whether adaptation helped, and how sure that is: with a test set, or from the shots alone."""

from .comparison import BASELINES, CONFIDENCE, SOURCE_ONLY, START, Comparison, Contender, Interval
from .folds import Folds
from .threshold import recommend_threshold
from .verdict import Verdict, judge

__all__ = [
    "BASELINES",
    "CONFIDENCE",
    "SOURCE_ONLY",
    "START",
    "Comparison",
    "Contender",
    "Folds",
    "Interval",
    "Verdict",
    "judge",
    "recommend_threshold",
]
