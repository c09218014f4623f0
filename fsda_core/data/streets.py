"""The demo's streets, clear or foggy, drawn with their labels."""

import colorsys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from ..files import atomic_write, write_json
from .dataset import Dataset, Record, annotation, to_coco

SIDE = 256
_SUPERSAMPLING = 2
_FAR = 1.0  # depths run from 0 at the bottom edge to this at the horizon

Box = tuple[float, float, float, float]  # x0, y0, x1, y1, as fractions
Colour = tuple[int, ...]
_DARK, _WHITE, _GLASS = (25, 25, 28), (240, 240, 235), (70, 100, 125)


def write_streets(folder: Path, name: str, count: int, foggy: bool, seed: int) -> Path:
    """Write `count` streets into `folder/name/`, and return their COCO file, `folder/name.json`."""
    records = []
    for index in range(count):
        image, boxes = draw_street(np.random.default_rng([seed, index]), foggy)
        file_name = f"{name}/{index:04d}.jpg"
        with atomic_write(folder / file_name) as file:
            image.save(file, "JPEG", quality=92)
        records.append(
            {"file_name": file_name, "width": SIDE, "height": SIDE, "annotations": boxes}
        )
    labels = folder / f"{name}.json"
    write_json(labels, to_coco(Dataset(name, records, CLASSES, list(range(len(CLASSES))))))
    return labels


def draw_street(rng: np.random.Generator, foggy: bool) -> tuple[Image.Image, list[Record]]:
    """A street and its annotations. One random state gives one street, in either weather."""
    canvas = _Canvas()
    horizon = rng.uniform(0.38, 0.5)
    _draw_backdrop(canvas, horizon, rng)
    objects = _place_objects(horizon, rng)
    for category, box in sorted(objects, key=lambda placed: placed[1][3]):  # far to near
        painter, *_ = _OBJECTS[CLASSES[category]]
        painter(_Pen(canvas, box, _depth(box[3], horizon), mirrored=rng.random() < 0.5), rng)

    pixels = np.asarray(canvas.colours.reduce(_SUPERSAMPLING), float)
    if foggy:
        pixels = add_fog(pixels, np.asarray(canvas.depths.reduce(_SUPERSAMPLING)), rng)
    pixels = pixels + rng.normal(0, 2.5, pixels.shape)
    boxes = [annotation([round(SIDE * v, 2) for v in box], category) for category, box in objects]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), boxes


def draw_empty_street(rng: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    """Its colours and its depths."""
    _draw_backdrop(canvas := _Canvas(), rng.uniform(0.38, 0.5), rng)
    return canvas.colours, canvas.depths


def paint_object(
    background: Image.Image, category: int, length: float, rng: np.random.Generator
) -> tuple[Image.Image, Box]:
    """A square picture with one object on it, whose longer side is the share `length` of it."""
    canvas, (painter, *shape) = _Canvas(), _OBJECTS[CLASSES[category]]
    canvas.colours = background.resize(canvas.colours.size, Image.Resampling.NEAREST)
    size = length * np.array(shape) / max(shape)
    corner = rng.random(2) * (1 - size)
    painter(_Pen(canvas, box := (*corner, *(corner + size)), 0, mirrored=rng.random() < 0.5), rng)
    return canvas.colours.resize(background.size, Image.Resampling.BOX), box


def write_close_ups(folder: Path, count: int, side: int, seed: int) -> list[Path]:
    """Unlabelled clear-weather pictures of one object each, like those that generators are fed."""
    paths = [folder / f"{index:04d}.png" for index in range(count)]
    for index, path in enumerate(paths):
        if not path.exists():
            with atomic_write(path) as file:
                _draw_close_up(np.random.default_rng([seed, index]), side).save(file, "PNG")
    return paths


def _draw_close_up(rng: np.random.Generator, side: int) -> Image.Image:
    canvas = _Canvas()
    horizon = rng.uniform(0.38, 0.5)
    _draw_backdrop(canvas, horizon, rng)
    painter, width, height = _OBJECTS[CLASSES[rng.integers(len(CLASSES))]]
    bottom = rng.uniform(horizon + 0.22, 0.88)
    size = (1 - 0.65 * _depth(bottom, horizon)) * np.array([width, height])
    centre = np.array([rng.uniform(0.35, 0.65), bottom - size[1] / 2])
    box = (*(centre - size / 2), *(centre + size / 2))
    painter(_Pen(canvas, box, _depth(bottom, horizon), mirrored=rng.random() < 0.5), rng)
    reach = size.max() * rng.uniform(0.66, 0.8)
    centre += reach * rng.uniform(-0.12, 0.12, 2)
    window = np.concatenate([centre - reach, centre + reach]).clip(0, 1) * canvas.colours.width
    return canvas.colours.resize((side, side), Image.Resampling.BILINEAR, tuple(window))


class _Canvas:
    def __init__(self) -> None:
        size = (SIDE * _SUPERSAMPLING,) * 2
        self.colours = Image.new("RGB", size)
        self.depths = Image.new("F", size)


class _Pen:
    """Paints colour and depth, in coordinates from 0 to 1 within a box of the canvas."""

    def __init__(self, canvas: _Canvas, box: Box, depth: float, mirrored: bool = False) -> None:
        self.canvas, self.box, self.depth, self.mirrored = canvas, box, depth, mirrored

    def rectangle(self, colour: Colour, x0: float, y0: float, x1: float, y1: float) -> None:
        self.polygon(colour, x0, y0, x1, y0, x1, y1, x0, y1)

    def ellipse(self, colour: Colour, x0: float, y0: float, x1: float, y1: float) -> None:
        angles = np.linspace(0, 2 * np.pi, 24)
        circle = np.column_stack([np.cos(angles), np.sin(angles)]) / 2 + 0.5
        self.polygon(colour, *(circle * (x1 - x0, y1 - y0) + (x0, y0)).ravel())

    def polygon(self, colour: Colour, *coordinates: float) -> None:
        points = np.reshape(coordinates, (-1, 2)).astype(float)
        if self.mirrored:
            points[:, 0] = 1 - points[:, 0]
        near, far = np.reshape(self.box, (2, 2)) * self.canvas.colours.width
        outline = (near + points * (far - near)).ravel().tolist()
        ImageDraw.Draw(self.canvas.colours).polygon(outline, colour)
        ImageDraw.Draw(self.canvas.depths).polygon(outline, self.depth)


def _draw_backdrop(canvas: _Canvas, horizon: float, rng: np.random.Generator) -> None:
    whole = (0.0, 0.0, 1.0, 1.0)
    _Pen(canvas, whole, 2 * _FAR).rectangle(_colour(rng, 0.57, 0.45, 0.9, spread=0.03), *whole)
    left = rng.uniform(-0.1, 0)
    while left < 1:
        right, top = left + rng.uniform(0.12, 0.26), horizon - rng.uniform(0.12, 0.36)
        pen = _Pen(canvas, (left, top, right, horizon), 1.2 * _FAR)
        pen.rectangle(_colour(rng, 0.08, 0.3, 0.6, spread=0.08), *whole)
        for x in (0.12, 0.42, 0.72):
            for y in np.arange(0.1, 0.8, 0.06 / (horizon - top)):
                pen.rectangle(_GLASS, x, y, x + 0.16, y + 0.03 / (horizon - top))
        left = right + rng.uniform(0, 0.05)

    grass, road = _colour(rng, 0.27, 0.5, 0.5, spread=0.05), _colour(rng, 0.6, 0.08, 0.38)
    vanishing_point = rng.uniform(0.3, 0.7)
    rows = np.linspace(horizon, 1, 33)
    for index, (top, bottom) in enumerate(pairwise(rows)):
        pen = _Pen(canvas, (0, top, 1, bottom), _depth(bottom, horizon))
        pen.rectangle(grass, *whole)
        nearness = np.array([index, index + 1]) / 32
        middle = vanishing_point + (0.5 - vanishing_point) * nearness
        lanes = [((170, 165, 155), 1.15), (road, 0.9), *([(_WHITE, 0.012)] * (index % 6 < 3))]
        for colour, width in lanes:
            (l0, l1), (r0, r1) = (middle + side * width * (0.15 + nearness) for side in (-1, 1))
            pen.polygon(colour, l0, 0, r0, 0, r1, 1, l1, 1)

    for x in rng.uniform(0, 1, rng.integers(1, 5)):
        size = rng.uniform(0.1, 0.2)
        pen = _Pen(canvas, (x - size / 3, horizon - size, x + size / 3, horizon + 0.01), _FAR)
        pen.rectangle((85, 60, 40), 0.43, 0.5, 0.57, 1)
        pen.ellipse(_colour(rng, 0.32, 0.65, 0.4, spread=0.05), 0, 0, 1, 0.7)


def _place_objects(horizon: float, rng: np.random.Generator) -> list[tuple[int, Box]]:
    placed: list[tuple[int, Box]] = []
    for category in rng.integers(len(CLASSES), size=rng.integers(4, 9)):
        _, width, height = _OBJECTS[CLASSES[category]]
        bottom = rng.uniform(horizon + 0.1, 0.98)
        scale = (1 - 0.65 * _depth(bottom, horizon)) * rng.uniform(0.85, 1.15)
        left = rng.uniform(0, 1 - width * scale)
        box = (left, bottom - height * scale, left + width * scale, bottom)
        if all(_overlap(box, other) < 0.2 for _, other in placed):
            placed.append((int(category), box))
    return placed


def _paint_car(pen: _Pen, rng: np.random.Generator) -> None:
    body, tail = _colour(rng), rng.uniform(0.04, 0.22)
    pen.polygon(body, tail, 0.42, tail + 0.1, 0, 0.62, 0, 0.78, 0.42)
    pen.rectangle(body, 0, 0.4, 1, 0.82)
    pen.polygon(_GLASS, tail + 0.06, 0.38, tail + 0.13, 0.08, 0.6, 0.08, 0.71, 0.38)
    pen.rectangle(body, 0.44, 0.05, 0.47, 0.4)
    pen.rectangle((250, 235, 150), 0.93, 0.47, 1, 0.58)
    for x in (0.12, 0.68):
        pen.ellipse(_DARK, x, 0.6, x + 0.2, 1)
        pen.ellipse((175, 175, 180), x + 0.06, 0.72, x + 0.14, 0.88)


def _paint_person(pen: _Pen, rng: np.random.Generator) -> None:
    shirt, trousers = _colour(rng), _colour(rng, 0.62, 0.5, 0.35, spread=0.2)
    stride = rng.uniform(0, 0.2)
    for hip, foot in ((0.24, 0.22 - stride), (0.52, 0.54 + stride)):
        pen.polygon(trousers, hip, 0.55, hip + 0.24, 0.55, foot + 0.24, 1, foot, 1)
    pen.rectangle(shirt, 0.22, 0.2, 0.78, 0.58)
    pen.polygon(shirt, 0.22, 0.2, 0, 0.52, 0.14, 0.55, 0.5, 0.2, 0.86, 0.55, 1, 0.52, 0.78, 0.2)
    pen.ellipse(_colour(rng, 0.07, 0.45, rng.uniform(0.35, 0.9), spread=0.02), 0.27, 0, 0.73, 0.2)


def _paint_sign(pen: _Pen, rng: np.random.Generator) -> None:
    face = ((205, 35, 35), (30, 80, 190), (235, 190, 30))[rng.integers(3)]
    pen.rectangle((200, 200, 205), 0.43, 0.3, 0.57, 1)
    if rng.random() < 0.5:
        pen.ellipse(face, 0, 0, 1, 0.4)
        pen.rectangle(_WHITE, 0.2, 0.16, 0.8, 0.24)
    else:
        pen.polygon(face, 0.5, 0, 1, 0.4, 0, 0.4)
        pen.polygon(_WHITE, 0.5, 0.14, 0.73, 0.33, 0.27, 0.33)


# Each class's painter, and its width and height at the bottom edge.
_OBJECTS: dict[str, tuple[Callable[[_Pen, np.random.Generator], None], float, float]] = {
    "car": (_paint_car, 0.44, 0.21),
    "person": (_paint_person, 0.13, 0.32),
    "sign": (_paint_sign, 0.14, 0.35),
}
CLASSES = list(_OBJECTS)


def add_fog(pixels: np.ndarray, depths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Koschmieder's law: light from a surface fades into the air's own with distance."""
    patches = Image.fromarray(rng.uniform(0.85, 1.15, (4, 4)).astype(np.float32))
    density = rng.uniform(1.1, 1.4) * np.asarray(patches.resize(depths.shape[::-1]))
    transmission = np.exp(-density * (0.7 + depths))[..., None]
    scattered = Image.fromarray(pixels.astype(np.uint8)).filter(ImageFilter.GaussianBlur(1))
    air = rng.uniform(185, 215) + np.array([-4, 0, 5])
    return np.asarray(scattered) * transmission + air * (1 - transmission)


def _depth(y: float, horizon: float) -> float:
    return _FAR * (1 - y) / (1 - horizon)


def _overlap(a: Box, b: Box) -> float:
    """The intersection as a share of the smaller box."""
    width, height = (max(0, min(a[i + 2], b[i + 2]) - max(a[i], b[i])) for i in (0, 1))
    return width * height / min((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in (a, b))


def _colour(
    rng: np.random.Generator,
    hue: float = 0.5,
    saturation: float = 0.65,
    value: float = 0.7,
    spread: float = 0.5,
) -> Colour:
    """A colour near the given one; by default of any hue."""
    hsv = (
        (hue + rng.uniform(-spread, spread)) % 1,
        *(saturation, value) * rng.uniform(0.75, 1.25, 2),
    )
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb(*np.clip(hsv, 0, 1)))
