"""Telling a set's format from its path and its files."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ... import limits
from ...errors import UserError, some_of
from ...parsing import is_blank, read_json, read_lines, read_xml
from ..finder import children, label_folder_of, list_files
from ..images import IMAGE_SUFFIXES, is_image
from ..request import Request, Role
from . import cityscapes, kitti, voc, yolo
from .coco import read_coco
from .cvat import read_cvat
from .labelme import read_labelme
from .labels import Entry, Labels

IMAGES = "images"
_YOLO_ROW = re.compile(r"\d[\d.]*([\s,;]+[-+]?[\d.][\d.eE+-]*){3}.*|#.*")
_FOR_EACH_IMAGE: dict[str, Callable[[Request, Iterable[Path], Path], Labels]] = {
    "Pascal VOC": voc.read_voc,
    "LabelMe": read_labelme,
    "KITTI": kitti.read_kitti,
    "YOLO": yolo.read_yolo_folder,
}
_FOR_ALL_IMAGES = "COCO or CVAT"
_SNIFFED = 20  # files of one suffix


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
        if kind := _kind(path):
            return _FOR_EACH_IMAGE[kind](request, [path], path.parent)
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
    place = cityscapes.locate(folder)
    if (
        request.role is Role.IMAGES
        and not place
        and any(map(is_image, files := _input_files(folder)))
    ):
        return _images(request, files)
    if place:
        return cityscapes.read_cityscapes(request, *place)
    if lists := voc.split_lists(folder):
        return voc.read_voc_lists(
            request, folder, map(lists.__getitem__, request.choose_splits(lists))
        )
    with_splits = [
        f for f, data in yolo.data_yamls(folder).items() if data.keys() & {"train", "val"}
    ]
    if len(indexes := with_splits or children(folder, r".*\.data")) == 1:
        return _read_file(request, indexes[0])

    files = _input_files(folder)
    if not (kinds := _label_kinds(folder, files)):
        beside = Path(label_folder_of(str(folder)))
        if beside != folder and (kinds := _label_kinds(beside, list_files(beside))):
            folder = beside
        else:
            return _images(request, files)
    if len(kinds) > 1 or len(kinds.get(_FOR_ALL_IMAGES, ())) > 1:
        examples = [
            f for kind, found in kinds.items() for f in found[: 1 + (kind == _FOR_ALL_IMAGES)]
        ]
        names = some_of(file.relative_to(folder) for file in dict.fromkeys(examples))
        raise UserError(f"{folder} holds several sets of labels, such as {names}. Name one.")
    ((kind, found),) = kinds.items()
    if kind == _FOR_ALL_IMAGES:
        return _read_file(request, found[0])
    return _FOR_EACH_IMAGE[kind](request, found, folder)


def _input_files(folder: Path) -> list[Path]:
    files = list_files(folder)
    # What fsda wrote into a subfolder is not input.
    ours = {file.with_name("pictures") for file in files if file.name == "predictions.json"}
    ours |= {file.parent for file in files if file.name == "last_checkpoint"} - {folder}
    return [file for file in files if ours.isdisjoint(file.parents)] if ours else files


def _label_kinds(folder: Path, files: Sequence[Path]) -> dict[str, list[Path]]:
    """The label files by format. All of a suffix count as its first few do, damaged ones too."""
    by_suffix, depth = defaultdict(list), len(folder.parts)
    for file in files:
        by_suffix[file.suffix.lower()].append(file)
    stems = {file.stem for file in files if is_image(file)}
    by_suffix[".txt"] = [
        file for file in by_suffix[".txt"] if file.stem in stems or not _is_aside(file)
    ]
    # KITTI's calibration files have the labels' names too.
    in_place = [f for f in by_suffix[".txt"] if {"labels", "label_2"} & set(f.parts[depth:-1])]
    by_suffix[".txt"] = in_place or by_suffix[".txt"]
    kinds: dict[str, list[Path]] = {}
    for suffix, usual in ((".xml", "Pascal VOC"), (".json", "LabelMe"), (".txt", "YOLO")):
        filled = [file for file in by_suffix[suffix] if not is_blank(file)]
        sniffed = {file: _kind(file) for file in filled[:_SNIFFED]}
        for file, kind in sniffed.items():
            if kind == _FOR_ALL_IMAGES:
                kinds.setdefault(kind, []).append(file)
            elif kind:
                kinds[kind] = by_suffix[suffix]
        if not any(sniffed.values()) and stems.intersection(
            file.stem for file in by_suffix[suffix]
        ):
            kinds[usual] = by_suffix[suffix]
    return kinds


def _is_aside(file: Path) -> bool:
    """Class names, lists of images and notes lie among YOLO's label files."""
    return bool(
        re.fullmatch(
            r"(classes|labels|train|val|valid|test|readme.*|licen[cs]e|notes)\.txt",
            file.name.lower(),
        )
    )


def _kind(file: Path) -> str | None:
    with suppress(UserError):
        if file.suffix.lower() == ".xml":
            return {"annotation": "Pascal VOC", "annotations": _FOR_ALL_IMAGES}.get(
                read_xml(file).tag
            )
        if file.suffix.lower() == ".json":
            keys = content if isinstance(content := read_json(file), dict) else ()
            return "LabelMe" if "shapes" in keys else _FOR_ALL_IMAGES if "images" in keys else None
        for _, line in read_lines(file)[:1]:
            return (
                "KITTI"
                if kitti.ROW.fullmatch(line)
                else "YOLO"
                if _YOLO_ROW.fullmatch(line)
                else None
            )
    return None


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
