"""Choosing the reader for a path."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ... import limits
from ...errors import UserError, some_of
from ...parsing import read_json, read_xml
from ..entries import Entry, Labels
from ..folders import children, label_folder_of, list_files
from ..image_formats import is_image
from ..image_search import locate_images
from ..request import Request, Role
from . import cityscapes, label_studio, tables, voc, yolo_index
from .coco import read_coco
from .cvat import read_cvat
from .kitti import read_kitti
from .labelme import read_labelme
from .sniffing import KITTI, LABELME, VOC, WHOLE_SET, YOLO, format_of, label_files
from .splits import in_lists, splits_by_name
from .yolo import read_yolo_folder
from .yolo_names import NAME_FILES, data_yamls, read_settings

IMAGES = "images"
_FOR_EACH_IMAGE: dict[str, Callable[[Request, Iterable[Path], Path], Labels]] = {
    VOC: voc.read_voc,
    LABELME: read_labelme,
    KITTI: read_kitti,
    YOLO: read_yolo_folder,
}
_UNREAD = "did not read {} files that may hold labels"


def read_labels(request: Request) -> Labels:
    path = request.path
    labels = _read_folder(request, path) if path.is_dir() else _read_file(request, path)
    if request.split and not request.splits:
        raise UserError(f"{path} has no split {request.split}. Remove ::split={request.split}.")
    if request.fog and labels.format != cityscapes.FORMAT:
        raise UserError(f"{path} is not Foggy Cityscapes. Remove ::fog={request.fog}.")
    return labels


def _read_file(request: Request, path: Path) -> Labels:
    suffix = path.suffix.lower()
    if is_image(path):
        return _images(request, path.parent, [path])
    if path.name.endswith(cityscapes.SUFFIX) and (place := cityscapes.locate(path)):
        return cityscapes.read_cityscapes(request, *place)
    if suffix in (".yaml", ".yml"):
        if not (legend := read_settings(path)):
            raise UserError(f"{path} is not a YOLO data.yaml: it has neither 'names' nor 'nc'.")
        if not yolo_index.stated_splits(legend):
            return _read_folder(request, path.parent)
        return yolo_index.read_splits(request, path, legend)
    if suffix == ".data":
        return yolo_index.read_darknet(request, path)
    if suffix in tables.SUFFIXES:
        return tables.read_table(request, path)
    if re.fullmatch(NAME_FILES, path.name.lower()):
        return _read_folder(request, path.parent)
    if suffix == ".txt":
        limits.require_size(path, limits.TEXT_BYTES)
        if sets := next((p for p in path.parents[:2] if p.name.lower() == "imagesets"), None):
            return voc.read_voc_lists(request, sets.parent, [path])
        if format := format_of(path):
            return _FOR_EACH_IMAGE[format](request, [path], path.parent)
        return yolo_index.read_yolo_list(request, path)
    if suffix == ".xml":
        if (tree := read_xml(path)).tag == "annotations":
            return read_cvat(request, path, tree)
        return voc.read_voc(request, [path], path.parent)
    if suffix != ".json":
        raise UserError(f"{path} is in no format that fsda reads. See docs/data.md.")
    content = read_json(path)
    if isinstance(content, dict) and "shapes" in content:
        return read_labelme(request, [path], path.parent)
    if isinstance(content, dict) and "images" in content:
        return read_coco(request, path, content)
    if label_studio.is_export(content):
        return label_studio.read_label_studio(request, path, content)
    raise UserError(f'{path} is not a COCO file, with an "images" list, nor Label Studio\'s JSON.')


def _read_folder(request: Request, folder: Path) -> Labels:
    if place := cityscapes.locate(folder):
        return cityscapes.read_cityscapes(request, *place)
    files = _input_files(folder)
    images = list(filter(is_image, files))
    if request.role is Role.IMAGES and images and not (request.split and _indexes(folder)):
        return _images(request, folder, files)
    found, unread = label_files(folder, files)

    if (lists := voc.split_lists(folder)) and (VOC in found.values() or not found):
        _name_unread(request, [*unread, *(f for f, format in found.items() if format != VOC)])
        return voc.read_voc_lists(request, folder, [lists[s] for s in request.choose_splits(lists)])
    if indexes := _indexes(folder):
        _require_one(folder, indexes)
        _name_unread(request, [*unread, *(f for f, format in found.items() if format != YOLO)])
        return _read_file(request, indexes[0])

    root = folder if found else Path(label_folder_of(str(folder)))
    if root != folder:
        found = label_files(root, list_files(root))[0]
    if not found:
        return _images(request, folder, files)
    _name_unread(request, unread)
    whole_sets = {file for file, format in found.items() if format == WHOLE_SET}
    chosen = request.choose_among(splits := splits_by_name(request, root, found, whole_sets))
    if whole_sets >= {*chosen} and 1 < len(chosen) == len({splits[f] for f in chosen} - {""}):
        return _joined(request, [_read_file(request, file) for file in chosen])
    examples = {file if file in whole_sets else found[file]: file for file in reversed(chosen)}
    _require_one(root, sorted(examples.values()))
    if chosen[0] in whole_sets:
        labels = _read_file(request, chosen[0])
        return replace(labels, other_images=[]) if all(request.splits.values()) else labels
    listed = in_lists(request, files, chosen) if request.divides and not request.splits else chosen
    labels = _FOR_EACH_IMAGE[found[chosen[0]]](request, listed, root)
    if len(listed) < len(chosen):
        return labels  # the images beside them are another split's
    if request.splits:
        splits = splits_by_name(request, folder, images)
        images = [file for file in images if request.splits.get(splits[file])]
    return replace(labels, other_images=list(map(str, images)))


def _joined(request: Request, parts: Sequence[Labels]) -> Labels:
    """Splits with a file each, whose ids and image names are their own."""
    entries = [
        replace(entry, name=file, file=file, image_id=None)
        for part in parts
        for entry, file in locate_images(request, part)
    ]
    classes = dict.fromkeys(name for part in parts for name in part.classes)
    return replace(parts[0], entries=entries, classes=classes)


def _indexes(folder: Path) -> list[Path]:
    yamls = [legend.file for legend in data_yamls(folder) if yolo_index.stated_splits(legend)]
    return yamls or children(folder, r".*\.data")


def _name_unread(request: Request, files: Iterable[Path]) -> None:
    for file in files:
        request.problems.tally(_UNREAD, os.path.relpath(file, request.path))


def _require_one(folder: Path, examples: Sequence[Path]) -> None:
    if len(examples) > 1:
        names = some_of(file.relative_to(folder) for file in examples)
        raise UserError(f"{folder} holds several sets of labels, such as {names}. Name one.")


def _input_files(folder: Path) -> list[Path]:
    files = list_files(folder)
    # What fsda wrote into a subfolder is not input.
    ours = {file.with_name("pictures") for file in files if file.name == "predictions.json"}
    ours |= {file.parent for file in files if file.name == "last_checkpoint"} - {folder}
    return [file for file in files if ours.isdisjoint(file.parents)] if ours else files


def _images(request: Request, folder: Path, files: Sequence[Path]) -> Labels:
    files = request.choose_among(splits_by_name(request, folder, files))
    images = {file: None for file in files if is_image(file)}
    if not images:
        raise UserError(f"{request.path} holds no images, and no labels that fsda reads.")
    others = [file for file in files if file not in images]
    suspects = [file for file in others if file.suffix.lower() in (".csv", ".json", ".xml")]
    if suspects and request.role is Role.SHOTS:
        raise UserError(
            f"{suspects[0]} looks like a label file, but of no format that fsda reads. Check it "
            "with `fsda data check`, or ignore it with DATASETS.PSEUDO_LABELS.ENABLED True."
        )
    if others:
        names = some_of((file.name for file in others), 3)
        request.problems.warnings.append(f"{request.path}: not read: {names}.")
    return Labels(IMAGES, [Entry(str(file), file=str(file)) for file in images], [request.path])
