"""Labellers, which turn images into boxes and ignored regions, and the sets that they label."""

from .batch_statistics import batch_norms, blend_statistics
from .labeller import DetectorLabeller, Labeller
from .pseudo_labels import pseudo_label, with_missing_classes
from .views import CloseUps, View
from .voting import Vote

__all__ = [
    "CloseUps",
    "DetectorLabeller",
    "Labeller",
    "View",
    "Vote",
    "batch_norms",
    "blend_statistics",
    "pseudo_label",
    "with_missing_classes",
]
