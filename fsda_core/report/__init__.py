"""What a person looks at: tables, pictures and `report.html`."""

from .before_after import BEFORE_AFTER, save_before_after
from .page import REPORT, Figure, Gallery, Section, Table, write_report
from .pictures import contact_sheet, draw_detections, draw_labels, picture_grid, save_picture
from .tables import RESULTS, class_table, score_table

__all__ = [
    "BEFORE_AFTER",
    "REPORT",
    "RESULTS",
    "Figure",
    "Gallery",
    "Section",
    "Table",
    "class_table",
    "contact_sheet",
    "draw_detections",
    "draw_labels",
    "picture_grid",
    "save_before_after",
    "save_picture",
    "score_table",
    "write_report",
]
