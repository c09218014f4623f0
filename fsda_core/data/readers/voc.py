"""
Pascal VOC. Its own pixels count from 1, but the tools that write the format mostly count from 0,
so coordinates are taken as they stand.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

from ...errors import UserError
from ...parsing import read_lines, read_xml
from ..finder import Finder, children
from ..request import Request, Role
from .labels import Box, Entry, Labels, class_name, flag, number, read_each

_SPLITS = r"(train|val|valid|trainval|test|default)\.txt"


def read_voc(request: Request, files: Iterable[Path], root: Path) -> Labels:
    def read(file: Path) -> Entry:
        if (tree := read_xml(file)).tag != "annotation":
            raise UserError(f"{file} is not a Pascal VOC file. Move it out of the folder.")
        width, height = (
            number(tree.findtext(f"size/{s}", "").strip() or 0) for s in ("width", "height")
        )
        entry = Entry(tree.findtext("filename", "").strip(), size=(width, height))
        for index, item in enumerate(tree.findall("object"), start=1):  # not their parts
            with request.problems.at(f"{file}, object {index}"):
                corners = [
                    number(_text(item, f"bndbox/{k}")) for k in ("xmin", "ymin", "xmax", "ymax")
                ]
                difficult = flag(item.findtext("difficult"))
                entry.boxes.append(Box(class_name(_text(item, "name")), corners, False, difficult))
        return entry

    return read_each(request, "Pascal VOC", files, root, read)


def split_lists(root: Path) -> dict[str, Path]:
    """The lists in `ImageSets`. Those such as `cat_val.txt` count only if there is no other."""
    folders = [f for sets in children(root, "ImageSets") for f in (*children(sets, "Main"), sets)]
    for pattern in (_SPLITS, r".*\.txt"):
        if lists := {file.stem.lower(): file for f in folders for file in children(f, pattern)}:
            return lists
    return {}


def read_voc_lists(request: Request, root: Path, lists: Iterable[Path]) -> Labels:
    folder = next(iter(children(root, "Annotations")), root / "Annotations")
    finder, files, missing = Finder([".xml"]), dict[Path, None](), []
    for file in lists:
        for line_number, line in read_lines(file):
            # A class's list has a flag after each name.
            name, *rest = line.replace("\\", "/").rsplit(maxsplit=1)
            name = name if rest in (["1"], ["0"], ["-1"]) else ""
            with request.problems.at(f"{file}, line {line_number}"):
                found = finder.under(str(folder), line.replace("\\", "/"))
                if found := found or (name and finder.under(str(folder), name)):
                    files[Path(found)] = None
                else:
                    missing.append((file, line_number, line))
    if missing and request.role is Role.SHOTS:
        request.problems.warnings.append(
            f"{root}: left out {len(missing)} images with no label file."
        )
    else:
        request.problems.errors += [
            f"{file}, line {n}: {folder} has no {line}.xml. Add it, or remove the line."
            for file, n, line in missing
        ]
    return replace(read_voc(request, files, folder), whole_folders=False)


def _text(item: Element, path: str) -> str:
    if (text := item.findtext(path)) is None:
        raise KeyError(path)
    return text
