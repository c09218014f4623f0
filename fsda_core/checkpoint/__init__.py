"""Saving and loading detectors, ours and public ones, without running code from a file."""

from .detector import Checkpoint, load_config, load_detector, read_checkpoint, save_checkpoint

__all__ = ["Checkpoint", "load_config", "load_detector", "read_checkpoint", "save_checkpoint"]
