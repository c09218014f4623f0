"""
Cityscapes' polygons, with the clear or the foggy images. A box bounds the whole polygon, as in the
AsyFOD paper, and not only its visible part, as in Detectron2.
"""

from dataclasses import replace
from pathlib import Path

from ...errors import UserError
from ...parsing import read_json
from ..classes import class_key
from ..finder import children, list_files
from ..request import Request
from .labels import Box, Entry, Labels, number, point_bounds, read_each

CLASSES = ("person", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle")
SUFFIX = "_gtFine_polygons.json"
_LABELS, _CLEAR, _FOGGY = "gtFine", "leftImg8bit", "leftImg8bit_foggy"


def locate(path: Path) -> tuple[Path, str, Path] | None:
    """If `path` is in such a tree: its root, the top folder that it is in, and the rest."""
    for folder in (path, *path.parents):
        if folder.name in (_LABELS, _CLEAR, _FOGGY) and (folder.parent / _LABELS).is_dir():
            return folder.parent, folder.name, path.relative_to(folder)
    return (path, _LABELS, Path()) if (path / _LABELS).is_dir() else None


def read_cityscapes(request: Request, root: Path, top: str, rest: Path) -> Labels:
    parts = [rest]
    if not rest.parts:
        splits = [folder.name for folder in children(root / top, ".*") if folder.is_dir()]
        parts = list(map(Path, request.choose_splits(splits)))
    if top == _LABELS:
        top = _FOGGY if (root / _FOGGY).is_dir() and not (root / _CLEAR).is_dir() else _CLEAR
    foggy = _FOGGY in (request.images.parts if request.images else [top])
    ending = f"_{_FOGGY}_beta_{request.fog}" if foggy else f"_{_CLEAR}"

    def read(file: Path) -> Entry:
        content = read_json(file)
        entry = Entry(
            size=(number(content.get("imgWidth") or 0), number(content.get("imgHeight") or 0))
        )
        for index, item in enumerate(content["objects"]):
            with request.problems.at(f"{file}, objects[{index}]"):
                name = (label := class_key(item["label"])).removesuffix("group")
                if name in CLASSES and not item.get("deleted"):
                    entry.boxes.append(Box(name, point_bounds(item["polygon"]), name != label))
        return entry

    places = [root / _LABELS / part for part in parts]
    files = [
        f
        for p in places
        for f in ([p] if p.is_file() else list_files(p))
        if f.name.endswith(SUFFIX)
    ]
    if not files:
        raise UserError(f"{places[0] if places else root} holds no *{SUFFIX}. Unpack gtFine there.")
    labels = read_each(request, "Cityscapes", files, root / _LABELS, read)
    for entry in labels.entries:
        entry.name, entry.label_file = entry.name.removesuffix(SUFFIX[:-5]) + ending, ""
    return replace(
        labels, folders=[root / top], classes=dict.fromkeys(CLASSES), whole_folders=False
    )
