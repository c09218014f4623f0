"""Labellers, which turn images into boxes and ignored regions, and training on what they label."""

from .batch_statistics import batch_norms, blend_statistics
from .guard import ForgettingGuard
from .labeller import DetectorLabeller, Labeller
from .pseudo_labels import pseudo_label, with_missing_classes
from .teacher import teach
from .views import CloseUps, View
from .voting import Vote

__all__ = [
    "CloseUps",
    "DetectorLabeller",
    "ForgettingGuard",
    "Labeller",
    "View",
    "Vote",
    "batch_norms",
    "blend_statistics",
    "pseudo_label",
    "teach",
    "with_missing_classes",
]
