"""Telling which of a folder's files are labels, and of which format, from their content."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...errors import UserError
from ...parsing import is_blank, read_json, read_lines, read_xml
from ..images import is_image
from . import kitti

VOC, LABELME, KITTI, YOLO = "Pascal VOC", "LabelMe", "KITTI", "YOLO"
WHOLE_SET = "COCO or CVAT"  # the others have a file for each image

_USUAL_FORMATS = {".xml": VOC, ".json": LABELME, ".txt": YOLO}
_SNIFFED = 20  # files of one suffix
_YOLO_ROW = re.compile(r"\d[\d.]*([\s,;]+[-+]?[\d.][\d.eE+-]*){3}.*|#.*")
# Class names, lists of images and notes lie among YOLO's label files.
_ASIDE = re.compile(r"classes|labels|train|val|valid|test|readme.*|licen[cs]e|notes", re.IGNORECASE)


def label_files(folder: Path, files: Sequence[Path]) -> dict[str, list[Path]]:
    """By format. All files of a suffix count as its first few do, damaged ones too."""
    by_suffix, depth = defaultdict(list), len(folder.parts)
    for file in files:
        by_suffix[file.suffix.lower()].append(file)
    stems = {file.stem for file in files if is_image(file)}
    texts = [f for f in by_suffix[".txt"] if f.stem in stems or not _ASIDE.fullmatch(f.stem)]
    # KITTI's calibration files have the labels' names too.
    in_place = [file for file in texts if {"labels", "label_2"} & set(file.parts[depth:-1])]
    by_suffix[".txt"] = in_place or texts

    found: dict[str, list[Path]] = {}
    for suffix, usual in _USUAL_FORMATS.items():
        candidates = by_suffix[suffix]
        filled = [file for file in candidates if not is_blank(file)]
        formats = {file: format_of(file) for file in filled[:_SNIFFED]}
        for file, format in formats.items():
            if format == WHOLE_SET:
                found.setdefault(format, []).append(file)
            elif format:
                found[format] = candidates
        if not any(formats.values()) and any(file.stem in stems for file in candidates):
            found[usual] = candidates  # all empty, or damaged
    return found


def format_of(file: Path) -> str | None:
    with suppress(UserError):
        if file.suffix.lower() == ".xml":
            return {"annotation": VOC, "annotations": WHOLE_SET}.get(read_xml(file).tag)
        if file.suffix.lower() == ".json":
            keys = content if isinstance(content := read_json(file), dict) else ()
            return LABELME if "shapes" in keys else WHOLE_SET if "images" in keys else None
        for _, line in read_lines(file)[:1]:
            if kitti.ROW.fullmatch(line):
                return KITTI
            return YOLO if _YOLO_ROW.fullmatch(line) else None
    return None
