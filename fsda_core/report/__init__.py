"""What a person looks at: tables and pictures."""

from .before_after import save_before_after
from .pictures import draw_detections, save_picture
from .tables import score_table

__all__ = ["draw_detections", "save_before_after", "save_picture", "score_table"]
