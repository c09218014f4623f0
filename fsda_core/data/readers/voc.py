"""
Pascal VOC. Its own pixels count from 1, but the tools that write the format mostly count from 0,
so coordinates are taken as they stand.
"""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import Element

from ...errors import UserError
from ...parsing import read_lines, read_xml
from ..entries import NO_LABEL_FILE, Box, Entry, Labels
from ..folders import Listings, children, image_stem, list_files
from ..image_search import search, without_stand_ins
from ..request import Request, Role, split_kind
from .per_image import read_each
from .values import centred, class_name, flag, number, stated_size, turned


def read_voc(request: Request, files: Iterable[Path], root: Path) -> Labels:
    def read(file: Path) -> Entry:
        if (tree := read_xml(file)).tag != "annotation":
            raise UserError(f"{file} is not a Pascal VOC file. Move it out of the folder.")
        size = stated_size(tree.findtext("size/width"), tree.findtext("size/height"))
        entry = Entry(size=size, alias=tree.findtext("filename", "").strip())
        for index, item in enumerate(tree.iter("object"), start=1):  # not their parts
            with request.problems.at(f"{file}, object {index}"):
                entry.boxes += _boxes(item)
        return entry

    return read_each(request, "Pascal VOC", files, root, read)


def split_lists(root: Path) -> dict[str, Path]:
    """The lists in `ImageSets`. A class's, such as `cat_val.txt`, counts only if all are such."""
    folders = [f for sets in children(root, "ImageSets") for f in (*children(sets, "Main"), sets)]
    lists = {file.stem: file for folder in folders for file in children(folder, r".*\.txt")}
    endings = {name: name.rpartition("_")[2] for name in lists if "_" in name}
    of_classes = {name for name, end in endings.items() if end in lists or split_kind(end)}
    return {name: file for name, file in lists.items() if name not in of_classes} or lists


def read_voc_lists(request: Request, root: Path, lists: Iterable[Path]) -> Labels:
    folder, listings = next(iter(children(root, "Annotations")), root / "Annotations"), Listings()
    lines = [(file, *line) for file in lists for line in read_lines(file)]
    _, matches = search(
        [folder],
        # A class's list has a flag after each name.
        [(line, re.sub(r"\s(1|0|-1)$", "", line).strip()) for _, _, line in lines],
        lambda place, name: (
            listings.file(place, f"{name}.xml") or listings.file(place, f"{image_stem(name)}.xml")
        ),
    )
    for (file, line_number, line), match in zip(lines, matches, strict=True):
        if not match and request.role is Role.SHOTS:
            request.problems.tally(NO_LABEL_FILE, line)
        elif not match:
            request.problems.errors.append(
                f"{file}, line {line_number}: {folder} has no {line}.xml. Add it, or remove "
                "the line."
            )
    files = dict.fromkeys(Path(m.file) for m in without_stand_ins(request, matches) if m)
    for file in list_files(folder) if request.splits and all(request.splits.values()) else ():
        if file.suffix.lower() == ".xml" and file not in files:
            request.problems.tally("left out {} label files that are in no list", file.name)
    return read_voc(request, files, folder)


def _boxes(item: Element) -> list[Box]:
    def numbers(shape: Element, *keys: str) -> list[float]:
        return [number(_text(shape, key)) for key in keys]

    # CVAT writes these.
    marks = {a.findtext("name"): a.findtext("value") for a in item.findall("attributes/attribute")}
    if (shape := item.find("robndbox")) is not None:  # roLabelImg's
        *box, angle = numbers(shape, "cx", "cy", "w", "h", "angle")
        outlines = [turned(centred(*box), math.degrees(angle))]
    elif shapes := item.findall("bndbox"):
        keys = "xmin", "ymin", "xmax", "ymax"
        outlines = [turned(numbers(shape, *keys), marks.get("rotation")) for shape in shapes]
    else:
        raise KeyError("bndbox")
    crowd, difficult = flag(marks.get("is_crowd")), flag(item.findtext("difficult"))
    return [Box(class_name(_text(item, "name")), corners, crowd, difficult) for corners in outlines]


def _text(item: Element, path: str) -> str:
    if (text := item.findtext(path)) is None:
        raise KeyError(path)
    return text
