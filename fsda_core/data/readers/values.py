"""Numbers, names and shapes as label files write them. A bad one raises `ValueError`."""

import math
import reprlib
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

NO_AREA = "skipped {{}} {} labels, which give no box"
_FLAGS = {"true": True, "yes": True, "false": False, "no": False, "unspecified": False, "": False}


def number(value: Any) -> float:
    """Some tools write the decimal comma of their locale."""
    try:
        result = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        result = math.nan
    if math.isfinite(result):
        return result
    raise ValueError(f"{reprlib.repr(value)} is not a finite number")


def stated_size(width: Any, height: Any) -> tuple[float, float]:
    """0 for a side that is left out."""
    width, height = (side.strip() if isinstance(side, str) else side for side in (width, height))
    return number(width or 0), number(height or 0)


def flag(value: Any) -> bool:
    word = str(value).strip().lower()
    return _FLAGS[word] if word in _FLAGS else bool(number(value or 0))


def class_name(value: Any) -> str:
    if not isinstance(value, str | int) or not (name := str(value).strip()) or "\0" in name:
        raise ValueError(f"a class name must be text, not {reprlib.repr(value)}")
    return unicodedata.normalize("NFC", name)


def bounds(coordinates: Sequence[float]) -> list[float]:
    """x, y, x, y and so on -> the corners around them."""
    if len(coordinates) < 4 or len(coordinates) % 2:
        raise ValueError("a shape needs at least two points, each with x and y")
    xs, ys = coordinates[0::2], coordinates[1::2]
    return [min(xs), min(ys), max(xs), max(ys)]


def point_bounds(points: Iterable[Sequence[Any]]) -> list[float]:
    return bounds([number(value) for x, y in points for value in (x, y)])


def centred(x: float, y: float, width: float, height: float) -> list[float]:
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def turned(corners: Sequence[float], degrees: Any, ellipse: bool = False) -> Sequence[float]:
    """The corners around a rectangle, or the ellipse in it, once it is turned about its centre."""
    if not (angle := math.radians(number(degrees or 0))):
        return corners
    x0, y0, x1, y1 = corners
    cos, sin, width, height = map(abs, (math.cos(angle), math.sin(angle), x1 - x0, y1 - y0))
    reaches = [(width * cos, height * sin), (width * sin, height * cos)]
    across, down = (math.hypot(*reach) if ellipse else sum(reach) for reach in reaches)
    return [round(v, 9) for v in centred((x0 + x1) / 2, (y0 + y1) / 2, across, down)]
