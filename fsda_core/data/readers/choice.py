"""Choosing the reader for a path."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ... import limits
from ...errors import UserError, some_of
from ...parsing import read_json, read_xml
from ..finder import children, label_folder_of, list_files
from ..images import IMAGE_SUFFIXES, is_image
from ..request import Request, Role
from . import cityscapes, kitti, voc, yolo
from .coco import read_coco
from .cvat import read_cvat
from .labelme import read_labelme
from .labels import Entry, Labels
from .sniffing import KITTI, LABELME, VOC, WHOLE_SET, YOLO, format_of, label_files

IMAGES = "images"
_FOR_EACH_IMAGE: dict[str, Callable[[Request, Iterable[Path], Path], Labels]] = {
    VOC: voc.read_voc,
    LABELME: read_labelme,
    KITTI: kitti.read_kitti,
    YOLO: yolo.read_yolo_folder,
}


def read_labels(request: Request) -> Labels:
    path = request.path
    if path.is_dir():
        return _read_folder(request, path)
    return _images(request, [path]) if is_image(path) else _read_file(request, path)


def _read_file(request: Request, path: Path) -> Labels:
    suffix = path.suffix.lower()
    if path.name.endswith(cityscapes.SUFFIX) and (place := cityscapes.locate(path)):
        return cityscapes.read_cityscapes(request, *place)
    if suffix in (".yaml", ".yml"):
        return yolo.read_data_yaml(request, path)
    if suffix == ".data":
        return yolo.read_darknet(request, path)
    if re.fullmatch(yolo.NAME_FILES, path.name.lower()):
        return _read_folder(request, path.parent)
    if suffix == ".txt":
        limits.require_size(path, limits.TEXT_BYTES)
        if sets := next((p for p in path.parents[:2] if p.name.lower() == "imagesets"), None):
            return voc.read_voc_lists(request, sets.parent, [path])
        if format := format_of(path):
            return _FOR_EACH_IMAGE[format](request, [path], path.parent)
        return yolo.read_yolo_list(request, path)
    if suffix == ".xml":
        if (tree := read_xml(path)).tag == "annotations":
            return read_cvat(request, path, tree)
        return voc.read_voc(request, [path], path.parent)
    if suffix != ".json":
        raise UserError(f"{path} is in no format that fsda reads. See docs/data.md.")
    content = read_json(path)
    if isinstance(content, dict) and "shapes" in content:
        return read_labelme(request, [path], path.parent)
    if not (isinstance(content, dict) and "images" in content):
        raise UserError(f'{path} is not a COCO file: it has no "images" list.')
    return read_coco(request, path, content)


def _read_folder(request: Request, folder: Path) -> Labels:
    if place := cityscapes.locate(folder):
        return cityscapes.read_cityscapes(request, *place)
    files = _input_files(folder)
    if request.role is Role.IMAGES and any(map(is_image, files)):
        return _images(request, files)
    if lists := voc.split_lists(folder):
        chosen = [lists[split] for split in request.choose_splits(lists)]
        return voc.read_voc_lists(request, folder, chosen)
    yamls = [f for f, data in yolo.data_yamls(folder).items() if data.keys() & {"train", "val"}]
    if indexes := yamls or children(folder, r".*\.data"):
        _require_one(folder, indexes)
        return _read_file(request, indexes[0])

    if not (found := label_files(folder, files)):
        beside = Path(label_folder_of(str(folder)))
        if beside == folder or not (found := label_files(beside, list_files(beside))):
            return _images(request, files)
        folder = beside
    whole_sets = found.pop(WHOLE_SET, [])
    _require_one(folder, [*whole_sets, *(labels[0] for labels in found.values())])
    if whole_sets:
        return _read_file(request, whole_sets[0])
    ((format, labels),) = found.items()
    return _FOR_EACH_IMAGE[format](request, labels, folder)


def _require_one(folder: Path, examples: Sequence[Path]) -> None:
    if len(examples) > 1:
        names = some_of(file.relative_to(folder) for file in dict.fromkeys(examples))
        raise UserError(f"{folder} holds several sets of labels, such as {names}. Name one.")


def _input_files(folder: Path) -> list[Path]:
    files = list_files(folder)
    # What fsda wrote into a subfolder is not input.
    ours = {file.with_name("pictures") for file in files if file.name == "predictions.json"}
    ours |= {file.parent for file in files if file.name == "last_checkpoint"} - {folder}
    return [file for file in files if ours.isdisjoint(file.parents)] if ours else files


def _images(request: Request, files: Sequence[Path]) -> Labels:
    if not (images := [file for file in files if is_image(file)]):
        suffixes = ", ".join(IMAGE_SUFFIXES)
        raise UserError(
            f"{request.path} holds no images ({suffixes}), and no labels that fsda reads."
        )
    others = [file for file in files if not is_image(file)]
    suspects = [file for file in others if file.suffix.lower() in (".csv", ".json", ".xml")]
    if suspects and request.role is Role.SHOTS:
        raise UserError(
            f"{suspects[0]} looks like a label file, but of no format that fsda reads. Check it "
            "with `fsda data check`, or ignore it with DATASETS.PSEUDO_LABELS.ENABLED True."
        )
    if others:
        names = some_of((file.name for file in others), 3)
        request.problems.warnings.append(f"{request.path}: not read: {names}.")
    return Labels(IMAGES, [Entry(str(file)) for file in images], [request.path])
