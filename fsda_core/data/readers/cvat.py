"""CVAT's XML, for images and for video. Shapes with an area become the boxes around them."""

import math
from collections import Counter
from pathlib import Path
from xml.etree.ElementTree import Element

from ...errors import some_of
from ..request import Request
from .labels import Box, Entry, Labels, class_name, flag, number, point_bounds, usual_folders


def read_cvat(request: Request, path: Path, tree: Element) -> Labels:
    entries: dict[object, Entry] = {}
    skipped: Counter[str] = Counter()

    def add(entry: Entry, shape: Element, label: str | None) -> None:
        if (corners := _corners(shape)) is None:
            skipped[shape.tag] += shape.tag != "tag"
            return
        marks = {item.get("name"): item.text for item in shape.findall("attribute")}
        crowd, difficult = flag(marks.get("is_crowd")), flag(marks.get("difficult"))
        entry.boxes.append(Box(class_name(label), corners, crowd, difficult))

    for image in tree.findall("image"):
        place = f"{path}, image {image.get('name') or image.get('id')}"
        with request.problems.at(place):
            size = number(image.get("width") or 0), number(image.get("height") or 0)
            entry = entries[image] = Entry(image.attrib["name"], size=size)
            for index, shape in enumerate(image, start=1):
                with request.problems.at(f"{place}, shape {index}"):
                    add(entry, shape, shape.get("label"))
    for track in tree.findall("track"):
        for shape in track:
            with request.problems.at(
                f"{path}, track {track.get('id')}, frame {shape.get('frame')}"
            ):
                if not flag(shape.get("outside")):
                    frame = int(shape.attrib["frame"])
                    add(
                        entries.setdefault(frame, Entry(f"frame_{frame:06d}")),
                        shape,
                        track.get("label"),
                    )
    if skipped.total():
        counts = some_of(f"{count} {kind}" for kind, count in skipped.items() if count)
        request.problems.warnings.append(f"{path}: skipped shapes that bound no area: {counts}.")
    declared = [
        name for item in tree.findall("meta//label/name") if (name := (item.text or "").strip())
    ]
    return Labels(
        "CVAT",
        list(entries.values()),
        usual_folders(path.parent, path.stem),
        dict.fromkeys(declared),
    )


def _corners(shape: Element) -> list[float] | None:
    def numbers(*keys: str) -> list[float]:
        return [number(shape.attrib[key]) for key in keys]

    if shape.tag == "polygon":
        return point_bounds(point.split(",") for point in shape.attrib["points"].split(";"))
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return [left, top, left + width, top + height]
    angle = math.radians(number(shape.get("rotation") or 0))
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "box":
        x0, y0, x1, y1 = numbers("xtl", "ytl", "xbr", "ybr")
        if not angle:
            return [x0, y0, x1, y1]
        x, y, a, b = (x0 + x1) / 2, (y0 + y1) / 2, abs(x1 - x0) / 2, abs(y1 - y0) / 2
        across, down = a * cos + b * sin, a * sin + b * cos
    elif shape.tag == "ellipse":
        x, y, a, b = numbers("cx", "cy", "rx", "ry")
        across, down = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    else:
        return None
    return [x - across, y - down, x + across, y + down]
