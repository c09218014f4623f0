"""Label Studio's JSON and JSON-MIN. Shapes are in per cent of the image as a browser shows it."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from ..entries import Box, Entry, Labels
from ..folders import image_stem, usual_folders
from ..request import Request, Role
from .values import NO_AREA, centred, class_name, number, point_bounds, stated_size, turned

Item = dict[str, Any]
_TASK = {"id", "annotations"}
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def is_export(content: Any) -> bool:
    return any(
        isinstance(task, dict) and ("annotation_id" in task or ("data" in task and _TASK & {*task}))
        for task in (content if isinstance(content, list) else [content])
    )


def read_label_studio(request: Request, path: Path, content: Any) -> Labels:
    problems, annotations = request.problems, defaultdict[str, list[Item]](list)
    for position, task in enumerate(content if isinstance(content, list) else [content], start=1):
        with problems.at(f"{path}, task {position}"):
            annotations[_image_name(task.get("data", task))] += _submitted(task)

    entries = []
    for name, done in annotations.items():
        if not done and request.role is not Role.IMAGES:
            problems.tally("left out {} tasks that were skipped or never submitted", name)
            continue
        if len(done) > 1:
            text = "took the ground truth, or else the latest annotation, of {} images with several"
            problems.tally(text, name)
        entries.append(entry := Entry(name, alias=_UPLOAD_PREFIX.sub("", name)))
        # A region's shape, its labels and its other answers may be results with one id.
        regions = defaultdict(list)
        with problems.at(place := f"{path}, {name}"):
            done.sort(key=lambda a: (bool(a.get("ground_truth")), a.get("updated_at") or ""))
            for index, result in enumerate(done[-1]["result"] if done else ()):
                regions[result.get("id") or index].append(result)
        for index, parts in enumerate(regions.values(), start=1):
            with problems.at(f"{place}, region {index}"):
                _add_region(request, entry, parts)
    return Labels("Label Studio", entries, usual_folders(path.parent), upright=True)


def _image_name(data: Item) -> str:
    """Without the part of its address that is Label Studio's own."""
    texts = [data["image"]] if "image" in data else data.values()
    names = []
    for text in (text for text in texts if isinstance(text, str)):
        address = urlsplit(text)
        if address.path.rstrip("/").endswith("/local-files"):
            text = parse_qs(address.query)["d"][0]
        elif address.netloc or text.startswith("/data/"):
            text = re.sub(r"^/(data/)?upload/(\d+/)?|^/", "", unquote(address.path))
        if "image" in data or image_stem(text) != text:
            names.append(text)
    if len(names) != 1:
        raise ValueError(f'its data must name one image, or call it "image"; it has {len(names)}')
    return names[0]


def _submitted(task: Item) -> list[Item]:
    """Its annotations. In JSON-MIN each has a row of its own, with a list of values for a tool."""
    if "data" in task:
        annotations = task.get("annotations") or task.get("completions") or ()
        return [item for item in annotations if not item.get("was_cancelled")]
    shapes = [v for values in task.values() if isinstance(values, list) for v in values]
    results = [{**shape, "value": shape} for shape in shapes if isinstance(shape, dict)]
    return [task | {"result": results}] if results or task.get("annotation_id") else []


def _add_region(request: Request, entry: Entry, parts: Sequence[Item]) -> None:
    first = parts[0]
    value = {key: item for part in parts for key, item in part.get("value", {}).items()}
    size = stated_size(first.get("original_width"), first.get("original_height"))
    if (corners := _corners(value, size)) is None:
        request.problems.tally(NO_AREA.format(first.get("type", "other")), entry.name)
        return
    lists = [names for key, names in value.items() if key.endswith("labels")]
    if not (names := [n for own in lists for n in (own if isinstance(own, list) else [own])]):
        raise ValueError("it has no label")
    if number(first.get("image_rotation") or 0) % 360:
        text = "took {} shapes, drawn in a turned view, to be given for the unturned image"
        request.problems.tally(text, entry.name)
    entry.size = size if all(size) else entry.size
    entry.boxes += [Box(class_name(name), corners, fractional=True) for name in names]


def _corners(value: Item, size: tuple[float, float]) -> list[float] | None:
    """In fractions of the image."""
    if "points" in value and "vectorlabels" not in value:
        return [share / 100 for share in point_bounds(value["points"])]
    ellipse = "radiusX" in value
    if not (ellipse or "height" in value or "rectanglelabels" in value):
        return None
    if (degrees := number(value.get("rotation") or 0)) and not all(size):
        raise KeyError("original_width")
    sides = size * 2 if all(size) else (1, 1, 1, 1)  # only pixels are square
    keys = ("x", "y", "radiusX", "radiusY") if ellipse else ("x", "y", "width", "height")
    x, y, a, b = (number(value[key]) * side / 100 for key, side in zip(keys, sides, strict=True))
    if ellipse:
        a, b = 2 * a, 2 * b
    else:  # it turns clockwise about its first corner
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        x, y = x + (a * cos - b * sin) / 2, y + (a * sin + b * cos) / 2
    corners = turned(centred(x, y, a, b), degrees, ellipse)
    return [corner / side for corner, side in zip(corners, sides, strict=True)]
