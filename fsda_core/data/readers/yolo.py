"""YOLO's label files: a row for each box or polygon, in fractions of the image."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import UserError
from ...parsing import read_lines
from ..entries import Box, Entry, Labels
from ..request import Request
from .per_image import read_each
from .values import bounds, centred, number
from .yolo_names import Legend, Legends

FORMAT = "YOLO"
_ROUNDING = 0.003
_MARGIN = 0.02  # of the image, by which a keypoint may miss its box


def read_yolo_folder(request: Request, files: Iterable[Path], root: Path) -> Labels:
    return read_yolo(request, list(files), Legends(root))


def read_yolo(request: Request, files: Sequence[Path], legends: Legends) -> Labels:
    for folder in dict.fromkeys(file.parent for file in files):
        legends.for_folder(folder)  # so that missing names are one error, not one for each file
    for legend in {legend.file: legend for legend in legends.used.values()}.values():
        if (count := legend.settings.get("nc")) and count != str(len(legend.names)):
            text = f"{legend.file} names {len(legend.names)} classes, but their count is {count}."
            request.problems.warnings.append(text)
    # For each row that was taken for a polygon: its length, whether it could be a pose, its place.
    outlines: list[tuple[int, bool, str]] = []

    def read(file: Path) -> Entry:
        entry, legend = Entry(), legends.for_folder(file.parent)
        for line_number, line in read_lines(file):
            if row := line.partition("#")[0].strip():
                with request.problems.at(place := f"{file}, line {line_number}"):
                    name, values = _cells(row, legend)
                    entry.boxes.append(Box(name, _corners(values), fractional=True))
                    if len(values) > 5 and legend.settings.get("task") not in ("segment", "obb"):
                        outlines.append((len(values), _could_be_pose(values), place))
        return entry

    labels = read_each(request, FORMAT, files, legends.root, read)
    # Every pose has as many keypoints, and few sets of polygons have as many corners.
    poses = [place for _, could, place in outlines if could]
    if len({length for length, _, _ in outlines}) == 1 and 2 * len(poses) >= len(outlines):
        raise UserError(
            f"{poses[0]}: the row could be either a polygon, or a box and its keypoints. Say which "
            "in a data.yaml, with `task: segment` or with a line such as `kpt_shape: [17, 3]`."
        )
    return replace(labels, classes=legends.classes())


def _cells(line: str, legend: Legend) -> tuple[str, list[float]]:
    cells = re.split(r"[,;]?\s+" if len(line.split()) > 1 else "[,;]", line)
    pose = "kpt_shape" in legend.settings or legend.settings.get("task") == "pose"
    index, *values = map(number, cells[:5] if pose else cells)
    if index not in legend.names:
        raise ValueError(f"there is no class {index:g} among the {len(legend.names)} names")
    return legend.names[int(index)], values


def _corners(values: list[float]) -> list[float]:
    if len(values) < 4:
        raise ValueError("a row is a class and x, y, width, height, or a class and a polygon")
    if (len(values) % 2 and values[-1].is_integer()) or (len(values) == 6 and values[-1] > 2):
        values = values[:-1]  # a track
    if len(values) % 2:
        raise ValueError(
            f"a row is a class and x, y, width, height. With the confidence {values[-1]:g}, it is "
            "a prediction and not a label"
        )
    if max(map(abs, values)) > 2:
        raise ValueError("coordinates must be fractions of the image, not pixels")
    return centred(*values) if len(values) == 4 else bounds(values)


def _could_be_pose(values: Sequence[float]) -> bool:
    """A box, then x and y for each keypoint, or x, y and a visibility or a confidence."""
    rest = values[4:]
    if len(rest) % 3 == 0 and set(rest[2::3]) <= {0, 1, 2}:
        return True
    if len(rest) == 2 and rest[1].is_integer():  # not a triangle, but a confidence and a track
        return True
    if len(rest) == 4 and all(
        abs(values[i] + values[i + 4] - values[i + 2] - values[i + 6]) < _ROUNDING for i in (0, 1)
    ):
        return False  # a parallelogram: a turned box
    x0, y0, x1, y1 = centred(*values[:4])
    shown = [
        [point for point in zip(rest[::step], rest[1::step], strict=False) if any(point)]
        for step in ((2,) if len(rest) % 3 else (2, 3))
    ]
    miss = min(
        max((max(x0 - x, x - x1, y0 - y, y - y1) for x, y in points), default=0) for points in shown
    )
    return max(miss, -x0, -y0, x1 - 1, y1 - 1) < _MARGIN
