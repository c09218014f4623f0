"""KITTI's text files: a type, three numbers, the corners, seven of 3D, and maybe a score."""

import re
from collections.abc import Iterable
from pathlib import Path

from ...parsing import read_lines
from ..request import Request
from .labels import Box, Entry, Labels, class_name, number, read_each

_NUMBER = r"\s+[-+]?[\d.,]+(?:[eE][-+]?\d+)?"
ROW = re.compile(rf"([^\d\s.-].{{0,200}}?)((?:{_NUMBER}){{14,15}})")


def read_kitti(request: Request, files: Iterable[Path], root: Path) -> Labels:
    def read(file: Path) -> Entry:
        entry = Entry()
        for line_number, line in read_lines(file):
            with request.problems.at(f"{file}, line {line_number}"):
                if not (row := ROW.fullmatch(line)):
                    raise ValueError("a KITTI row is a type and 14 numbers")
                if row[1].lower() != "dontcare":
                    entry.boxes.append(
                        Box(class_name(row[1]), list(map(number, row[2].split()[3:7])))
                    )
        return entry

    return read_each(request, "KITTI", files, root, read)
