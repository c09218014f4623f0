"""CSV files with a header and a row for each box."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...errors import UserError
from ...parsing import read_text
from ..entries import Box, Entry, Labels
from ..folders import usual_folders
from ..request import Request
from .values import bounds, centred, class_name, flag, number

SUFFIXES = (".csv", ".tsv")
# Headings, in lower case and with nothing but letters and digits. The first that a file has counts.
_HEADINGS = {
    "class": "classname labelname categoryname class label category name classid categoryid",
    "image": "filename imagepath filepath imagename imagefile image file path img imageid"
    " frame name",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "split": "split subset set",
    "crowd": "iscrowd crowd",
    "difficult": "difficult",
}
_OUTLINES = (
    "xmin ymin xmax ymax",
    "left top right bottom",
    "xtl ytl xbr ybr",
    "x1 y1 x2 y2 x3 y3 x4 y4",
    "x0 y0 x1 y1",
    "x1 y1 x2 y2",
)
_CENTRES = ("xcenter ycenter", "centerx centery", "xcentre ycentre", "cx cy")
_TOP_LEFTS = ("xmin ymin", "left top", "bboxx bboxy", "x y")
_SIZES = ("bboxwidth bboxheight", "boxwidth boxheight", "bboxw bboxh", "w h", "width height")
_LAYOUTS = (*_OUTLINES, *(f"{at} {size}" for at in _CENTRES + _TOP_LEFTS for size in _SIZES))
_LINES_BEFORE_HEADER = 20
_THOUSANDS = re.compile(r"[1-9]\d?([.,])\d{3}")


class _Table(NamedTuple):
    headings: list[str]
    columns: dict[str, int]  # by the keys of `_HEADINGS`
    layout: str
    box_columns: list[int]
    unclear_marks: str  # `.` and `,`, as far as the file may use them for thousands
    rows: list[tuple[int, list[str]]]  # each with its line's number


def is_table(path: Path) -> bool:
    return _find_table(path) is not None


def read_table(request: Request, path: Path) -> Labels:
    if not (table := _find_table(path)):
        raise UserError(
            f"{path} has no header that names the image, the class and the box. Start it with one "
            "such as filename,class,xmin,ymin,xmax,ymax."
        )
    known = {*table.columns.values(), *table.box_columns}
    for index, heading in enumerate(table.headings):
        if index not in known and heading.strip():
            request.problems.tally("did not read {} columns", heading.strip())

    entries: dict[str, Entry] = {}
    splits: dict[str, str] = {}
    for line_number, row in table.rows:
        with request.problems.at(f"{path}, line {line_number}"):
            if any(row[len(table.headings) :]):
                raise ValueError(f"it has more cells than the header's {len(table.headings)}")
            row += [""] * (len(table.headings) - len(row))
            cells = dict.fromkeys(_HEADINGS, "") | {k: row[i] for k, i in table.columns.items()}
            if not (name := cells["image"]):
                raise ValueError("it names no image")
            entry = entries.setdefault(name, Entry(name))
            size = _pixels(table, cells["width"] or "0"), _pixels(table, cells["height"] or "0")
            if all(size) and all(entry.size) and size != entry.size:
                raise ValueError(f"an earlier row gives {name} another size")
            if splits.setdefault(name, cells["split"]) != cells["split"]:
                raise ValueError(f"an earlier row puts {name} in another split")
            entry.size = size if all(size) else entry.size
            # A row with nothing but an image says that it has no objects.
            if cells["class"] or any(row[index] for index in table.box_columns):
                marks = flag(cells["crowd"]), flag(cells["difficult"])
                entry.boxes.append(Box(class_name(cells["class"]), _corners(table, row), *marks))
    chosen = [entries[name] for name in request.choose_among(splits)]
    return Labels("CSV", chosen, usual_folders(path.parent, path.stem.removesuffix("_labels")))


def _find_table(path: Path) -> _Table | None:
    text = read_text(path)
    for delimiter in ",;\t|":
        rows = _rows(path, text, delimiter)
        for _, headings in islice(rows, _LINES_BEFORE_HEADER):
            keys = [re.sub(r"[\W_]", "", heading).lower() for heading in headings]
            layout = next((each for each in _LAYOUTS if set(each.split()) <= set(keys)), "")
            used: dict[str, str] = {}
            for role, names in _HEADINGS.items():
                free = set(keys) - {*layout.split(), *used.values()}
                if found := [name for name in names.split() if name in free]:
                    used[role] = found[0]
            if not (layout and used.keys() >= {"image", "class"}):
                continue
            if twice := [key for key in (*used.values(), *layout.split()) if keys.count(key) > 1]:
                raise UserError(f"{path} has the column {twice[0]} twice. Remove one.")
            columns = {role: keys.index(key) for role, key in used.items()}
            box = [keys.index(key) for key in layout.split()]
            body = [(line, row) for line, row in rows if row != headings]  # files joined end to end
            cells = (row[index] for _, row in body for index in box if index < len(row))
            decimals = {mark for cell in cells if not _THOUSANDS.fullmatch(cell) for mark in cell}
            marks = "".join({",", "."} - decimals - {"," if delimiter == ";" else "."})
            return _Table(headings, columns, layout, box, marks, body)
    return None


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error


def _corners(table: _Table, row: list[str]) -> list[float]:
    values = [_pixels(table, row[index]) for index in table.box_columns]
    if table.layout in _OUTLINES:
        return bounds(values)
    x, y, width, height = values
    return centred(*values) if table.layout.startswith(_CENTRES) else [x, y, x + width, y + height]


def _pixels(table: _Table, cell: str) -> float:
    if (match := _THOUSANDS.fullmatch(cell)) and match[1] in table.unclear_marks:
        raise ValueError(f"the {match[1]!r} in {cell} could mark thousands or decimals")
    return number(cell)
