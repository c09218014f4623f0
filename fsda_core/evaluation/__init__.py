"""Running a detector over a data set, and scoring what it finds."""

from .coco import Scores, coco_results, coco_scores
from .evaluate import evaluate, load_test_set, results_file
from .inference import detect, detect_image
from .voc import all_point_scores, voc07_scores

__all__ = [
    "Scores",
    "all_point_scores",
    "coco_results",
    "coco_scores",
    "detect",
    "detect_image",
    "evaluate",
    "load_test_set",
    "results_file",
    "voc07_scores",
]
