"""CVAT's XML, for images and for video. Shapes with an area become the boxes around them."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from ... import limits
from ..entries import Box, Entry, Labels
from ..folders import usual_folders
from ..request import Request
from .values import NO_AREA, centred, class_name, flag, number, point_bounds, stated_size, turned

Size = tuple[float, float]

_LONGEST_STEP = 1000  # between the frames that a task takes of its video


def read_cvat(request: Request, path: Path, tree: Element) -> Labels:
    """A project's subsets are splits, and each has its own folder of images."""
    problems, tracks = request.problems, tree.findall("track")
    tasks = [*tree.findall("meta//task"), *tree.findall("meta/job")]
    video = tree.find("image") is None
    subsets = {item: item.get("subset", "") for item in (*tree.findall("image"), *tracks)}
    if video and (any(subsets.values()) or tree.find("meta/project") is not None):
        subsets |= {task: task.findtext("subset") or "default" for task in tasks}
    chosen = request.choose_among(subsets)
    names = set(subsets.values())
    entries: dict[str, Entry] = {}
    task_of: dict[str, str | None] = {}

    def key(item: Element, name: str) -> str:
        return posixpath.join(subsets.get(item, ""), name) if len(names) > 1 else name

    def entry_for(item: Element, name: str, size: Size) -> Entry:
        name = key(item, name)
        if (task := item.get("task_id")) and task_of.setdefault(name, task) != task:
            raise ValueError(f"the tasks {task_of[name]} and {task} both have {name}")
        return entries.setdefault(
            name, Entry(name, size=size, optional=item.tag in ("task", "job"))
        )

    def add(entry: Entry, shape: Element, label: str | None) -> None:
        entry.optional = False
        if (corners := _corners(shape)) is None:
            problems.tally(NO_AREA.format(shape.tag), entry.name)
            return
        marks = {item.get("name"): item.text for item in shape.findall("attribute")}
        crowd, difficult = flag(marks.get("is_crowd")), flag(marks.get("difficult"))
        entry.boxes.append(Box(class_name(label), corners, crowd, difficult))

    sizes: dict[str | None, Size] = {}
    with problems.at(f"{path}, meta"):
        sizes[None] = _frame_size(tree.find("meta") if len(tasks) < 2 else None)
        sizes |= {task.findtext("id"): _frame_size(task) for task in tasks if len(tasks) > 1}
        for task, frame in _frames(tasks if video else (), subsets):
            if request.splits.get(subsets.get(task, ""), True):
                entry_for(task, f"frame_{frame:06d}", sizes.get(task.findtext("id"), sizes[None]))
    for item in chosen:
        place = f"{path}, {item.tag} {item.get('name') or item.get('id')}"
        if item.tag == "image":
            with problems.at(place):
                size = stated_size(item.get("width"), item.get("height"))
                entry = entry_for(item, item.attrib["name"], size)
                for index, shape in enumerate(item, start=1):
                    with problems.at(f"{place}, shape {index}"):
                        add(entry, shape, shape.get("label"))
        shown: int | None = None  # the frame before, if the track's object is in it
        for shape in item if item.tag == "track" else ():
            with problems.at(f"{place}, frame {shape.get('frame')}"):
                before, frame, shown = shown, int(shape.attrib["frame"]), None
                between = range(frame if before is None else before + 1, frame)
                if any(key(item, f"frame_{n:06d}") in entries for n in between[:_LONGEST_STEP]):
                    raise ValueError(
                        f"the track has no shape since frame {before}, so its object would be "
                        "background there. Export it with the interpolated shapes, as CVAT does"
                    )
                if not flag(shape.get("outside")):
                    size = sizes.get(item.get("task_id")) or sizes.get(None, (0, 0))
                    entry = entry_for(item, f"frame_{frame:06d}", size)
                    add(entry, shape, item.get("label"))
                    shown = frame
    declared = [(item.text or "").strip() for item in tree.findall("meta//label/name")]
    return Labels(
        "CVAT",
        list(entries.values()),
        usual_folders(path.parent, "" if len(names) > 1 else max(names, default="") or path.stem),
        dict.fromkeys(filter(None, declared)),
        other_images=[] if video else None,
    )


def _frames(tasks: Sequence[Element], subsets: dict[Element, str]) -> Iterator[tuple[Element, int]]:
    """Every frame of the videos. The tasks of one subset are numbered one after another."""
    offsets: Counter[str | None] = Counter()
    total = 0
    for task in tasks:
        count, start = (int(task.findtext(key) or 0) for key in ("size", "start_frame"))
        if (total := total + abs(count)) > limits.FRAMES:
            raise ValueError(f"its videos have over {limits.FRAMES:,} frames")
        every = re.search(r"step\s*=\s*(\d+)", task.findtext("frame_filter", ""))
        step, first = int(every[1]) if every else 1, offsets[subsets.get(task)] + start
        offsets[subsets.get(task)] = end = first + step * count
        yield from ((task, frame) for frame in range(first, end, step))


def _frame_size(parent: Element | None) -> Size:
    if parent is None:
        return 0, 0
    return stated_size(*(parent.findtext(f".//original_size/{s}") for s in ("width", "height")))


def _corners(shape: Element) -> Sequence[float] | None:
    def numbers(*keys: str) -> list[float]:
        return [number(shape.attrib[key]) for key in keys]

    if shape.tag == "polygon":
        return point_bounds(point.split(",") for point in shape.attrib["points"].split(";"))
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return [left, top, left + width, top + height]
    if shape.tag == "box":
        return turned(numbers("xtl", "ytl", "xbr", "ybr"), shape.get("rotation"))
    if shape.tag == "ellipse":
        x, y, a, b = numbers("cx", "cy", "rx", "ry")
        return turned(centred(x, y, 2 * a, 2 * b), shape.get("rotation"), ellipse=True)
    return None
