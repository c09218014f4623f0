import colorsys
import math
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import torch
from detectron2.structures import Boxes, Instances
from PIL import Image, ImageDraw, ImageOps

from ..data import Dataset
from ..data.dataset import Record, objects
from ..data.images import read_image
from ..files import atomic_write
from .fonts import font_for

_GAP = 2
_DOT = 6  # pixels


def draw_detections(
    image: Record | Image.Image,
    detections: Instances,
    classes: Sequence[str],
    long_side: int | None = None,
) -> Image.Image:
    """An image or its record with boxes, names and any scores, scaled to `long_side` if given."""
    picture = image if isinstance(image, Image.Image) else Image.fromarray(read_image(image))
    corners = detections.pred_boxes.tensor
    if long_side and isinstance(image, dict) and (window := _close_up(image, long_side)):
        picture, corners = picture.crop(window), corners - torch.tensor(window[:2] * 2)
        inside = ((corners[:, 2:] > 0) & (corners[:, :2] < torch.tensor(picture.size))).all(1)
        detections, corners = detections[inside], corners[inside]
    scale = long_side / max(picture.size) if long_side else 1.0
    picture = picture.resize(
        (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
    )
    canvas, corners = ImageDraw.Draw(picture), corners * scale
    # Thin enough for the objects to show.
    typical = Boxes(corners).area().sqrt().median().item() if len(corners) else 0
    font_size = max(11, min(max(picture.size) // 55, int(typical / 3)))
    line = max(1, min(max(2, max(picture.size) // 400), int(typical / 12)))
    scores = detections.scores.tolist() if detections.has("scores") else [None] * len(corners)
    fields = corners.tolist(), detections.pred_classes.tolist(), scores
    # The best detection is drawn last, on top.
    for box, index, score in reversed(list(zip(*fields, strict=True))):
        colour = _colour(index)
        canvas.rectangle(box, outline=colour, width=line)
        tag = _tag(classes[index], "" if score is None else f" {score:.2f}", font_size, colour)
        x, y = max(0, min(box[0], picture.width - tag.width)), max(0, box[1] - tag.height)
        picture.paste(tag, (int(x), int(y)))
    return picture


@lru_cache(4096)  # writing a crowded image's texts anew would take longer than detecting it
def _tag(name: str, score: str, size: int, colour: tuple[int, ...]) -> Image.Image:
    name = unicodedata.normalize("NFC", name)  # macOS stores an accent apart from its letter
    font = font_for(name, size)
    _, top, width, bottom = map(int, font.getbbox(name + score))
    tag = Image.new("RGB", (width + 5, bottom - top + 5), colour)
    ImageDraw.Draw(tag).text((2, 2 - top), name + score, "black", font)
    return tag


def draw_labels(record: Record, classes: Sequence[str], long_side: int) -> Image.Image:
    """Without the crowd regions."""
    boxes = Instances(
        (record["height"], record["width"]),
        pred_boxes=Boxes(torch.tensor([box["bbox"] for box in objects(record)])),
        pred_classes=torch.tensor([box["category_id"] for box in objects(record)]),
    )
    return draw_detections(record, boxes, classes, long_side)


def _close_up(record: Record, long_side: int) -> tuple[int, int, int, int] | None:
    """The part of a large frame to show, if in the whole its labelled objects would be dots."""
    boxes = Boxes(torch.tensor([box["bbox"] for box in record["annotations"]]))
    frame = torch.tensor([record["width"], record["height"]])
    shown = boxes.area().sqrt().median() * long_side / frame.max() if len(boxes) else math.inf
    if shown >= _DOT or frame.max() < 2 * long_side:
        return None
    size = (frame * max(shown / (3 * _DOT), long_side / frame.max())).long().clamp(min=1)
    centres = boxes.get_centers()
    centre = centres[(centres - centres.mean(0)).norm(dim=1).argmin()]
    x, y = (centre.long() - size // 2).clamp(min=0).minimum(frame - size).tolist()
    return x, y, x + int(size[0]), y + int(size[1])


def contact_sheet(
    dataset: Dataset, count: int = 32, side: int = 192, columns: int = 8
) -> Image.Image:
    """Images from all over the set, with their boxes."""
    records = dataset.records[:: max(1, len(dataset.records) // count)][:count]
    return picture_grid([draw_labels(r, dataset.classes, side) for r in records], columns, side)


def picture_grid(tiles: Sequence[Image.Image], columns: int, largest: int = 256) -> Image.Image:
    """In reading order, with cells of 128 to `largest` pixels."""
    side = min(max(128, *(max(tile.size) for tile in tiles)), largest)
    tiles = [ImageOps.contain(tile, (side, side)) for tile in tiles]
    width, height = (max(tile.size[axis] for tile in tiles) + _GAP for axis in (0, 1))
    size = min(columns, len(tiles)) * width - _GAP, math.ceil(len(tiles) / columns) * height - _GAP
    sheet = Image.new("RGB", size, "white")
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (index % columns * width, index // columns * height))
    return sheet


def save_picture(picture: Image.Image, path: Path) -> None:
    with atomic_write(path) as file:
        picture.save(file, "PNG" if path.suffix.lower() == ".png" else "JPEG", quality=90)


def _colour(class_index: int) -> tuple[int, ...]:
    """Light colours, with hues a golden angle apart so that neighbouring classes differ most."""
    hue = (0.3 + 0.618 * class_index) % 1
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.65, 1.0))
