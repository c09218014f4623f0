"""
Cityscapes' polygons, with the clear or the foggy images. A box bounds the whole polygon, as in the
AsyFOD paper, and not only its visible part, as in Detectron2.
"""

from dataclasses import replace
from pathlib import Path

from ...errors import UserError
from ...parsing import read_json
from ..classes import class_key
from ..entries import Box, Entry, Labels
from ..folders import children, list_files
from ..request import Request
from .per_image import read_each
from .values import point_bounds, stated_size

FORMAT = "Cityscapes"
CLASSES = ("person", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle")
SUFFIX = "_gtFine_polygons.json"
# The rest of its vocabulary, which its own benchmark does not count as objects.
_SCENERY = {
    *("unlabeled", "ego vehicle", "rectification border", "out of roi", "static", "dynamic"),
    *("ground", "road", "sidewalk", "parking", "rail track", "building", "wall", "fence"),
    *("guard rail", "bridge", "tunnel", "pole", "traffic light", "traffic sign", "vegetation"),
    *("terrain", "sky", "caravan", "trailer", "license plate"),
}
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
        only_foggy = (root / _FOGGY).is_dir() and not (root / _CLEAR).is_dir()
        top = _FOGGY if request.fog or only_foggy else _CLEAR
    foggy = request.fog or _FOGGY in (request.images.parts if request.images else [top])
    ending = f"_{_FOGGY}_beta_{request.fog or 0.02}" if foggy else f"_{_CLEAR}"

    def read(file: Path) -> Entry:
        content = read_json(file)
        entry = Entry(size=stated_size(content.get("imgWidth"), content.get("imgHeight")))
        for index, item in enumerate(content["objects"]):
            with request.problems.at(f"{file}, objects[{index}]"):
                name = (label := class_key(item["label"])).removesuffix("group")
                if name in CLASSES and not item.get("deleted"):
                    entry.boxes.append(Box(name, point_bounds(item["polygon"]), name != label))
                elif name not in CLASSES and name not in _SCENERY:
                    text = "skipped {} objects of classes that Cityscapes does not have"
                    request.problems.tally(text, label)
        return entry

    places = [root / _LABELS / part for part in parts]
    found = (file for p in places for file in ([p] if p.is_file() else list_files(p)))
    files = [file for file in found if file.name.endswith(SUFFIX)]
    if not files:
        raise UserError(f"{places[0] if places else root} holds no *{SUFFIX}. Unpack gtFine there.")
    labels = read_each(request, FORMAT, files, root / _LABELS, read)
    for entry in labels.entries:
        entry.name, entry.label_file = entry.name.removesuffix(SUFFIX[:-5]) + ending, ""
    return replace(labels, folders=[root / top], classes=dict.fromkeys(CLASSES))
