"""KITTI's text files: a type, three numbers, the corners, seven of 3D, and maybe a score."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...parsing import read_lines
from ..entries import Box, Entry, Labels
from ..request import Request
from .per_image import read_each
from .values import class_name, number

_NUMBER = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")
_FIELDS = 14


def is_row(line: str) -> bool:
    cells = line.split()
    return len(cells) > _FIELDS and all(map(_NUMBER.fullmatch, cells[-_FIELDS:]))


def read_kitti(request: Request, files: Iterable[Path], root: Path) -> Labels:
    def read(file: Path) -> Entry:
        entry = Entry()
        for line_number, line in read_lines(file):
            with request.problems.at(f"{file}, line {line_number}"):
                if not is_row(line):
                    raise ValueError("a KITTI row is a type and 14 numbers")
                start = _end_of_name(cells := line.split())
                if (name := class_name(" ".join(cells[:start]))).lower() != "dontcare":
                    entry.boxes.append(Box(name, list(map(number, cells[start + 3 : start + 7]))))
        return entry

    return read_each(request, "KITTI", files, root, read)


def _end_of_name(cells: Sequence[str]) -> int:
    """With a number too many, either the name ends in one or the row ends in a score."""
    last = len(cells) - _FIELDS
    if last == 1 or not _NUMBER.fullmatch(cells[last - 1]):
        return last
    fitting = [start for start in (last - 1, last) if _fits(cells[start:])]
    # Without a space in it, a name needs no choice, whatever its row holds.
    if len(fitting) == 2 or (not fitting and last > 2):
        raise ValueError(
            f"the name could be {' '.join(cells[: last - 1])!r:.60}, with a score, or "
            f"{' '.join(cells[:last])!r:.60}: write it with _ for its spaces, and no score"
        )
    return fitting[0] if fitting else last - 1


def _fits(fields: Sequence[str]) -> bool:
    """Truncation is a share and occlusion a level, or either is -1."""
    truncation, _, _, x0, y0, x1, y1 = map(number, fields[:7])
    return abs(truncation) <= 1 and fields[1] in ("-1", *"0123") and x0 <= x1 and y0 <= y1
