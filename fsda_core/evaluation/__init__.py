"""Running a detector over a data set, and scoring what it finds."""

from .coco import Scores, coco_results, coco_scores
from .evaluate import evaluate, load_test_set
from .inference import detect

__all__ = ["Scores", "coco_results", "coco_scores", "detect", "evaluate", "load_test_set"]
