"""The files that say which images make up a YOLO set: a data.yaml, Darknet's .data, or a list."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from ...errors import UserError
from ...parsing import is_null, read_lines
from ..entries import NO_LABEL_FILE, Entry, Labels
from ..folders import (
    Listings,
    image_folders_of,
    image_stem,
    label_folder_of,
    list_files,
    name_within,
    usual_folders,
)
from ..image_formats import is_image
from ..image_search import search, without_stand_ins
from ..request import Request, Role, split_kind
from .sniffing import is_aside
from .yolo import read_yolo
from .yolo_names import Legend, Legends, read_names

_NOT_SPLITS = (
    *("path", "names", "nc", "task", "kpt_shape", "flip_idx", "channels", "download"),
    *("backup", "results", "labels"),  # Darknet's
)


def read_yolo_list(request: Request, path: Path) -> Labels:
    return _read_places(request, [path], Legends(path.parent))


def read_darknet(request: Request, path: Path) -> Labels:
    pairs = (re.split(r"(?:^|\s)[#;]", line)[0].partition("=") for _, line in read_lines(path))
    settings = {key.strip(): value.strip().strip("\"'") for key, _, value in pairs}
    if not settings.get("names"):
        raise UserError(f"{path} is not a Darknet .data file: it has no 'names = FILE'.")
    # By its bare name, so that the file cannot have any other on this machine read as class names.
    names = path.with_name(settings["names"].replace("\\", "/").rpartition("/")[2] or path.name)
    settings["nc"] = settings.pop("classes", "")
    legend = read_names(names)._replace(settings=settings)
    # CVAT calls the images of any task `train`, which is then a name and no split.
    if list(stated_splits(legend)) == ["train"] and path.with_name("obj_train_data").is_dir():
        request = replace(request, split=request.split or "train")
    return read_splits(request, path, legend)


def stated_splits(legend: Legend) -> dict[str, list[Path]]:
    """CVAT names splits freely, so any key counts whose value is a list file or a folder."""
    settings, here, splits = legend.settings, legend.file.parent, {}
    base = "" if is_null(settings.get("path")) else str(settings["path"]).replace("\\", "/")
    for key, value in settings.items():
        names = [] if key in _NOT_SPLITS else value if isinstance(value, list) else [value]
        paths = [Path(base, str(n).replace("\\", "/")) for n in names if not is_null(n)]
        if any(split_kind(key) or p.suffix == ".txt" or os.path.isdir(here / p) for p in paths):
            splits[key] = paths
    return splits


def read_splits(request: Request, index: Path, legend: Legend) -> Labels:
    splits, places = stated_splits(legend), []
    chosen = request.choose_splits(splits)
    found = _locate(request, index, [path for paths in splits.values() for path in paths])
    for given in dict.fromkeys(path for split in chosen for path in splits[split]):
        message = f"{index} names {given}, which is not there. Correct that path."
        if os.path.exists(found[given]):
            places.append(found[given])
        elif request.divides:
            raise UserError(message)
        else:
            request.problems.warnings.append(message)  # exports name splits that they lack
    trained = [found[p] for name in splits if split_kind(name) == "train" for p in splits[name]]
    is_test = request.role is Role.TEST and not request.split
    if is_test and any(path.is_relative_to(place) for path in trained for place in places):
        request.problems.warnings.append(f"In {index}, {chosen[0]} includes the training split.")
    return _read_places(request, places, Legends(index.parent, legend), len(chosen) == len(splits))


def _locate(request: Request, index: Path, paths: Sequence[Path]) -> dict[Path, Path]:
    """
    Where the paths of an index lead. They may be those of another computer, but all are read in
    one way, so that no folder stands in for one that is missing.
    """
    here = index.parent
    parents = zip(*(path.parent.parts for path in paths), strict=False)
    shared = [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, parents)]
    # Roboflow writes ../train for the train beside the file, which therefore comes first.
    roboflow = [1] if shared[:1] == [".."] else []
    shorter = [n for n, last in enumerate(shared, 1) if last == here.name or not split_kind(last)]
    readings = [*((here, count) for count in (*roboflow, 0, *shorter)), (here.parent, 0)]
    for start, count in readings:
        found = {path: Path(os.path.normpath(Path(start, *path.parts[count:]))) for path in paths}
        if not (there := [path for path in paths if os.path.exists(found[path])]):
            continue
        customary = shared[:count] in ([".."], ["data"]) or shared[:count][-1:] == [here.name]
        if start != here or (count and (not customary or os.path.exists(here / there[0]))):
            request.problems.warnings.append(f"{index}: took {there[0]} to mean {found[there[0]]}.")
        return found
    return {path: here / path for path in paths}


def _read_places(
    request: Request, places: Iterable[Path], legends: Legends, whole_set: bool = False
) -> Labels:
    """`places` are folders of images and lists of images."""
    root, listings, problems = legends.root, Listings(), request.problems

    def label_file(folder: str, name: str) -> str | None:
        if (stem := image_stem(name)) == name and listings.file(folder, name):
            stem = os.path.splitext(name)[0]  # an image with an unusual suffix
        files = (listings.file(place, f"{stem}.txt") for place in (label_folder_of(folder), folder))
        return next(filter(None, files), None)

    def image_or_its_place(folder: str, name: str) -> str | None:
        place = label_file(folder, name) and os.path.normpath(os.path.join(folder, name))
        return listings.image(folder, name) or place

    images, places = list[str](), list(dict.fromkeys(places))
    for place in places:
        if place.is_dir():
            images += map(str, filter(is_image, list_files(place)))
            continue
        names = [line for _, line in read_lines(place) if not line.startswith("# ")]
        # Darknet and CVAT start every line with a folder `data` that the export does not have.
        names = [name.replace("\\", "/") for name in names]
        names = names if (root / "data").is_dir() else [n.removeprefix("data/") for n in names]
        folders = [place.parent, *usual_folders(root)]
        _, matches = search(folders, [[name] for name in names], image_or_its_place)
        images += [match.file for match in without_stand_ins(request, matches) if match]
        images += [
            os.path.join(place.parent, n) for n, m in zip(names, matches, strict=True) if not m
        ]

    pairs = {image: label_file(*os.path.split(image)) for image in images}
    files = {Path(file): None for file in pairs.values() if file}
    if pairs and not files:
        raise UserError(f"{request.path}: no image has a label file, beside it or in labels/.")
    labels = read_yolo(request, list(files), legends)
    read, entries = {entry.label_file: entry for entry in labels.entries}, []
    for image, file in pairs.items():
        if not file and request.role is Role.SHOTS:
            problems.tally(NO_LABEL_FILE, os.path.basename(image))
        elif not file or file in read:
            own = image if os.path.isfile(image) else ""
            entry = read[file] if file else Entry()
            entries.append(replace(entry, name=name_within(root, image), file=own))
            if not file:
                text = "took for background, as YOLO does, {} images with no label file"
                problems.tally(text, os.path.basename(image))

    _name_unused(request, root, places, files, whole_set)
    return replace(labels, entries=entries)


def _name_unused(
    request: Request, root: Path, places: Sequence[Path], used: Collection[Path], whole_set: bool
) -> None:
    """Unless the whole set was read, a label file that has an image may be another split's."""
    folders = [place for place in places if place.is_dir()]
    searched = {*folders, *(Path(label_folder_of(str(folder))) for folder in folders)}
    searched |= {file.parent for file in used} | ({root / "labels"} if whole_set else set())
    listings = Listings()
    for folder in sorted(folder for folder in searched if searched.isdisjoint(folder.parents)):
        for file in list_files(folder):
            if file.suffix.lower() != ".txt" or file in used or file in places or is_aside(file):
                continue
            homes = str(file.parent), *image_folders_of(str(file.parent))
            if whole_set or not any(listings.image(home, file.stem) for home in homes):
                text = "left out {} label files with no image in the set"
                request.problems.tally(text, os.path.relpath(file, root))
