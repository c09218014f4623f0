import colorsys
from collections.abc import Sequence
from pathlib import Path

from detectron2.structures import Instances
from PIL import Image, ImageDraw, ImageFont

from ..data.images import read_image
from ..files import atomic_write

# Detections below this score are not drawn or reported unless the user asks.
DEFAULT_THRESHOLD = 0.25


def draw_detections(
    image_file: str, detections: Instances, classes: Sequence[str], long_side: int | None = None
) -> Image.Image:
    """An image with its boxes, names and scores, at its own size or scaled to `long_side`."""
    picture = Image.fromarray(read_image(image_file))
    scale = long_side / max(picture.size) if long_side else 1.0
    picture = picture.resize(
        (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
    )
    canvas = ImageDraw.Draw(picture)
    font = ImageFont.load_default(max(11, max(picture.size) // 55))
    fields = (detections.pred_boxes.tensor * scale, detections.scores, detections.pred_classes)
    # The best detection is drawn last, on top.
    for box, score, index in reversed(list(zip(*(f.tolist() for f in fields), strict=True))):
        colour = _colour(index)
        canvas.rectangle(box, outline=colour, width=max(2, max(picture.size) // 400))
        text = f"{classes[index]} {score:.2f}"
        _, _, width, height = canvas.textbbox((0, 0), text, font)
        x, y = max(0, min(box[0], picture.width - width - 4)), max(0, box[1] - height - 2)
        canvas.rectangle((x, y, x + width + 4, y + height + 2), fill=colour)
        canvas.text((x + 2, y), text, "black", font)
    return picture


def save_picture(picture: Image.Image, path: Path) -> None:
    with atomic_write(path) as file:
        picture.save(file, "JPEG", quality=90)


def _colour(class_index: int) -> tuple[int, ...]:
    """Light colours, with hues a golden angle apart so that neighbouring classes differ most."""
    hue = (0.3 + 0.618 * class_index) % 1
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.65, 1.0))
