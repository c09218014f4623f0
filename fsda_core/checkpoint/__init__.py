"""Saving and loading detectors, ours and public ones, without running code from a file."""

from .detector import (
    DEFAULT_THRESHOLD,
    Checkpoint,
    load_config,
    load_detector,
    read_checkpoint,
    save_checkpoint,
    store_threshold,
)

__all__ = [
    "DEFAULT_THRESHOLD",
    "Checkpoint",
    "load_config",
    "load_detector",
    "read_checkpoint",
    "save_checkpoint",
    "store_threshold",
]
