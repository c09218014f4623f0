from collections.abc import Mapping
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from PIL import Image, ImageDraw

from ..checkpoint import read_checkpoint
from ..data import Dataset
from ..inference import detect_records
from .fonts import font_for
from .pictures import draw_detections, save_picture

BEFORE_AFTER = "before_after.jpg"
_COLUMNS = 4
_TILE_SIDE = 384
_CAPTION_HEIGHT = 28
_GAP = 4


def save_before_after(
    models: Mapping[str, Path], dataset: Dataset, cfg: CfgNode, path: Path
) -> None:
    """
    Draw a row of detections for each captioned checkpoint. The images are spread evenly over the
    set, not picked for how they look.
    """
    count = min(_COLUMNS, len(dataset.records))
    records = [
        dataset.records[i] for i in np.linspace(0, len(dataset.records) - 1, count, dtype=int)
    ]
    rows = {}
    for caption, model in models.items():
        checkpoint = read_checkpoint(model)
        detector = checkpoint.build(cfg).for_prediction(checkpoint.threshold)
        detections = detect_records(detector, records)
        rows[caption] = [
            draw_detections(record, found, detector.classes, _TILE_SIDE)
            for record, found in zip(records, detections, strict=True)
        ]

    row_height = _CAPTION_HEIGHT + max(tile.height for row in rows.values() for tile in row)
    sheet = Image.new("RGB", (count * (_TILE_SIDE + _GAP) - _GAP, len(rows) * row_height), "white")
    for index, (caption, row) in enumerate(rows.items()):
        top = index * row_height
        ImageDraw.Draw(sheet).text((_GAP, top + _GAP), caption, "black", font_for(caption, 18))
        for column, tile in enumerate(row):
            sheet.paste(tile, (column * (_TILE_SIDE + _GAP), top + _CAPTION_HEIGHT))
    save_picture(sheet, path)
