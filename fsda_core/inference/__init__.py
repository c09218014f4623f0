"""From images to boxes, for every detector: what scoring, `fsda predict` and export all run."""

from .batching import detect, detect_image
from .records import detect_records
from .resizing import Resizing
from .selection import Selection

__all__ = ["Resizing", "Selection", "detect", "detect_image", "detect_records"]
