"""Ours, not the paper's: generated objects are shown to the detector in the real target images."""

from .augmentation import SceneAugmentation
from .composition import SceneComposer
from .survey import survey

__all__ = ["SceneAugmentation", "SceneComposer", "survey"]
