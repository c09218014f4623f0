"""LabelMe's JSON. Shapes with an area become the boxes around them."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...parsing import read_json
from ..entries import Box, Entry, Labels
from ..request import Request
from .per_image import read_each
from .values import NO_AREA, bounds, class_name, flag, number, point_bounds, stated_size

_WITH_AREA = ("rectangle", "polygon", "circle", "mask", "rotation", "oriented_rectangle")
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_NOT_OBJECTS = ("__ignore__", "_background_")


def read_labelme(request: Request, files: Iterable[Path], root: Path) -> Labels:
    def read(file: Path) -> Entry:
        if not (isinstance(content := read_json(file), dict) and "shapes" in content):
            raise UserError(f"{file} is not a LabelMe file. Move it out of the folder.")
        objects: dict[object, Box] = {}
        for index, shape in enumerate(content["shapes"] or []):
            with request.problems.at(f"{file}, shapes[{index}]"):
                name, kind = class_name(shape["label"]), shape.get("shape_type") or "polygon"
                if (kind := kind.strip().lower()) in _WITHOUT_AREA:
                    request.problems.tally(NO_AREA.format(kind), file.name)
                elif kind not in _WITH_AREA:
                    raise ValueError(f"LabelMe has no shape_type {kind!r:.40}")
                elif name not in _NOT_OBJECTS:
                    # The outlines of a group are the visible parts of one object.
                    grouped = kind != "rectangle" and shape.get("group_id") is not None
                    key = (name, shape["group_id"]) if grouped else index
                    corners = [
                        *_corners(shape, kind),
                        *(objects[key].corners if key in objects else ()),
                    ]
                    objects[key] = Box(name, bounds(corners), False, flag(shape.get("difficult")))
        size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
        return Entry("", list(objects.values()), size, alias=str(content.get("imagePath") or ""))

    return read_each(request, "LabelMe", files, root, read)


def _corners(shape: dict[str, Any], kind: str) -> list[float]:
    if kind != "circle":
        return point_bounds(shape["points"])
    (x, y), rim = ([number(value) for value in point] for point in shape["points"])
    radius = math.dist((x, y), rim)
    return [x - radius, y - radius, x + radius, y + radius]
