"""Telling which of a folder's files are labels, and of which format, from their content."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...parsing import is_blank, read_json, read_lines, read_xml
from ..image_formats import is_image
from ..request import split_kind
from . import kitti, label_studio, tables

VOC, LABELME, KITTI, YOLO = "Pascal VOC", "LabelMe", "KITTI", "YOLO"
WHOLE_SET = "one file for all images"

_USUAL_FORMATS = {".xml": VOC, ".json": LABELME, ".txt": YOLO, **dict.fromkeys(tables.SUFFIXES)}
_SNIFFED = 20  # files of one suffix
_YOLO_ROW = re.compile(r"\d[\d.]*([\s,;]+[-+]?[\d.][\d.eE+-]*){3}.*")
_ASIDE = re.compile(r"classes|labels|readme.*|licen[cs]e|notes", re.IGNORECASE)


def is_aside(file: Path) -> bool:
    """Class names, lists of images and notes lie among label files."""
    return bool(_ASIDE.fullmatch(file.stem) or split_kind(file.stem)) and not format_of(file)


def label_files(folder: Path, files: Sequence[Path]) -> tuple[dict[Path, str], list[Path]]:
    """
    The label files with their formats, and the files that may be labels and will not be read. All
    files of a suffix count as its first few do, damaged ones too.
    """
    by_suffix, depth = defaultdict[str, list[Path]](list), len(folder.parts)
    images = {(file.parent, file.stem) for file in files if is_image(file)}
    stems = {stem for _, stem in images}
    for file in files:
        by_suffix[file.suffix.lower()].append(file)
    texts = [file for file in by_suffix[".txt"] if file.stem in stems or not is_aside(file)]
    # KITTI's calibration files have the labels' names too.
    in_place = {file for file in texts if {"labels", "label_2"} & set(file.parts[depth:-1])}
    by_suffix[".txt"] = [
        file
        for file in texts
        if not in_place or file in in_place or (file.parent, file.stem) in images
    ]

    found: dict[Path, str] = {}
    for suffix, usual in _USUAL_FORMATS.items():
        candidates = by_suffix[suffix]
        sniffed = {
            file: format_of(file) for file in islice(filterfalse(is_blank, candidates), _SNIFFED)
        }
        found |= {file: format for file, format in sniffed.items() if format}
        each = [format for format in sniffed.values() if format not in (None, WHOLE_SET)]
        if not any(sniffed.values()) and any(file.stem in stems for file in candidates):
            each = [usual]  # all empty, or damaged
        if each and each[0]:
            found |= {file: each[0] for file in candidates if file not in found}
    unread = [file for file in texts if file not in found and format_of(file)]
    unread += [f for s in _USUAL_FORMATS if s != ".txt" for f in by_suffix[s] if f not in found]
    # Label Studio leaves that beside its YOLO export.
    unread = [file for file in unread if file.name != "notes.json"]
    return {file: found[file] for file in files if file in found}, unread


def format_of(file: Path) -> str | None:
    with suppress(UserError):
        if (suffix := file.suffix.lower()) == ".xml":
            return {"annotation": VOC, "annotations": WHOLE_SET}.get(read_xml(file).tag)
        if suffix == ".json":
            return _format_of_json(read_json(file))
        if suffix in tables.SUFFIXES:
            return WHOLE_SET if tables.is_table(file) else None
        for line in islice((line for _, line in read_lines(file) if line[0] != "#"), 1):
            # A type that is a number leaves only the folder to tell the row from a polygon.
            is_yolo = _YOLO_ROW.fullmatch(line)
            if kitti.is_row(line) and (not is_yolo or file.parent.name == "label_2"):
                return KITTI
            return YOLO if is_yolo else None
    return None


def _format_of_json(content: Any) -> str | None:
    keys = content if isinstance(content, dict) else ()
    if "shapes" in keys:
        return LABELME
    return WHOLE_SET if "images" in keys or label_studio.is_export(content) else None
