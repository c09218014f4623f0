"""What a person looks at: tables and pictures."""

from .before_after import save_before_after
from .pictures import contact_sheet, draw_detections, picture_grid, save_picture
from .tables import SOURCE_ONLY, class_table, score_table

__all__ = [
    "SOURCE_ONLY",
    "class_table",
    "contact_sheet",
    "draw_detections",
    "picture_grid",
    "save_before_after",
    "save_picture",
    "score_table",
]
