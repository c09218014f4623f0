"""Scoring what a detector finds in a data set."""

from .coco import Scores, coco_results, coco_scores
from .evaluate import evaluate, load_test_set, results_file
from .voc import all_point_scores, voc07_scores

__all__ = [
    "Scores",
    "all_point_scores",
    "coco_results",
    "coco_scores",
    "evaluate",
    "load_test_set",
    "results_file",
    "voc07_scores",
]
