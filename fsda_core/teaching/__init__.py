"""Labellers, which turn images into boxes and ignored regions, and training on what they label."""

from .batch_statistics import batch_norms, blend_statistics
from .guard import ForgettingGuard
from .labeller import DetectorLabeller, Labeller
from .mean_teacher import MeanTeacher
from .pseudo_labels import pseudo_label, with_missing_classes
from .views import CloseUps, View
from .voting import Vote

__all__ = [
    "CloseUps",
    "DetectorLabeller",
    "ForgettingGuard",
    "Labeller",
    "MeanTeacher",
    "View",
    "Vote",
    "batch_norms",
    "blend_statistics",
    "pseudo_label",
    "with_missing_classes",
]
