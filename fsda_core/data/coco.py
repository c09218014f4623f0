"""
Reading and writing COCO JSON.

Detectron2's reader numbers each file's classes separately, and drops a box whose polygon is
malformed. This one keeps the names and never looks at segmentations.
"""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import starmap
from pathlib import Path
from typing import Any

from ..errors import UserError, some_of
from .classes import find_classes, merge_classes
from .dataset import Dataset, Record, annotation, clip_boxes, sticks_out
from .images import checked_size


def read_coco(path: Path, image_folder: Path | None = None) -> Dataset:
    """With `image_folder`, the images are looked for there under their bare names."""
    content = _parse(path)
    images, names = _images(path, content), _category_names(path, content)
    classes = merge_classes(names.values())
    indices = dict(zip(names, find_classes(list(names.values()), classes), strict=True))

    used = set()
    for position, entry in enumerate(content["annotations"]):
        with _reading(path, f"annotations[{position}]"):
            image, category = _id(entry["image_id"]), _id(entry["category_id"])
            if image not in images:
                raise ValueError(f"no image has the id {image!r}")
            if (index := indices.get(category)) is None:
                raise ValueError(f"no category has the id {category!r}")
            images[image]["annotations"].append(_box(entry, index))
            used.add(category)

    # Exporters may list a name twice, as a group and as a class: answer with the id that has boxes.
    own_ids = {
        indices[_id(entry["id"])]: entry["id"]
        for entry in sorted(content["categories"], key=lambda entry: _id(entry["id"]) in used)
    }
    records = list(images.values())
    folder = image_folder or _image_folder(path, [record["file_name"] for record in records])
    for record in records:
        name = record["file_name"]
        record["file_name"] = str(folder / (Path(name).name if image_folder else name))
        stated = (record["width"], record["height"])
        record["width"], record["height"] = checked_size(record["file_name"], stated)
    _require_coco_boxes(path, records)
    clip_boxes(records, str(path))
    return Dataset(str(path), records, classes, [own_ids[i] for i in range(len(classes))])


def to_coco(dataset: Dataset) -> dict[str, Any]:
    """A data set as COCO JSON's content. All ids count from 1: pycocotools takes 0 for no match."""
    images, annotations = [], list[Record]()
    for image_id, record in enumerate(dataset.records, start=1):
        images.append({"id": image_id} | {k: record[k] for k in ("file_name", "width", "height")})
        for box in record["annotations"]:
            x0, y0, x1, y1 = box["bbox"]
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": box["category_id"] + 1,
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "area": (x1 - x0) * (y1 - y0),
                    "iscrowd": box["iscrowd"],
                }
            )
    categories = [{"id": i, "name": name} for i, name in enumerate(dataset.classes, start=1)]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}


def _parse(path: Path) -> dict[str, list[Any]]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}. Labels must be COCO JSON.") from error
    if not isinstance(content, dict) or "images" not in content:
        raise UserError(f'{path} is not a COCO file: it has no "images" list.')
    sections = {key: content.get(key) or [] for key in ("images", "categories", "annotations")}
    for key, section in sections.items():
        if not isinstance(section, list):
            raise UserError(f'{path}: "{key}" must be a list.')
    if not sections["images"]:
        raise UserError(f'{path} is empty: its "images" list has no entries.')
    return sections


def _images(path: Path, content: dict[str, list[Any]]) -> dict[str, Record]:
    images: dict[str, Record] = {}
    for position, entry in enumerate(content["images"]):
        with _reading(path, f"images[{position}]"):
            if _id(entry["id"]) in images:
                raise ValueError(f"another image has the id {entry['id']!r}")
            if not isinstance(entry["file_name"], str):
                raise ValueError('"file_name" must be text')
            images[_id(entry["id"])] = {
                "file_name": entry["file_name"].replace("\\", "/"),
                "image_id": entry["id"],
                "width": _number(entry.get("width") or 0),
                "height": _number(entry.get("height") or 0),
                "annotations": [],
            }
    return images


def _category_names(path: Path, content: dict[str, list[Any]]) -> dict[str, str]:
    names: dict[str, str] = {}
    for position, entry in enumerate(content["categories"]):
        with _reading(path, f"categories[{position}]"):
            if _id(entry["id"]) in names:
                raise ValueError(f"another category has the id {entry['id']!r}")
            if not isinstance(entry["name"], str | int) or not str(entry["name"]).strip():
                raise ValueError('"name" must be text')
            names[_id(entry["id"])] = str(entry["name"])
    return names


def _box(entry: dict[str, Any], category: int) -> Record:
    if not isinstance(entry["bbox"], list) or len(entry["bbox"]) != 4:
        raise ValueError(f'"bbox" must be [x, y, width, height], not {entry["bbox"]!r}')
    x, y, width, height = map(_number, entry["bbox"])
    crowd = bool(_number(entry.get("iscrowd") or 0))
    return annotation([x, y, x + width, y + height], category, crowd)


def _id(value: Any) -> str:
    """One key for the ways in which a file may spell an id: 7, 7.0 and "7"."""
    if not isinstance(value, int | float | str):
        raise ValueError(f"{value!r} is not an id")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _number(value: Any) -> float:
    if not isinstance(value, int | float | str) or not math.isfinite(number := float(value)):
        raise ValueError(f"{value!r} is not a finite number")
    return number


@contextmanager
def _reading(path: Path, place: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UserError(f"{path}, {place}: the field {error} is missing. Add it.") from error
    except TypeError as error:
        raise UserError(f"{path}, {place}: expected an object with named fields.") from error
    except (ValueError, OverflowError) as error:
        raise UserError(f"{path}, {place}: {error}. Correct or remove the entry.") from error


def _require_coco_boxes(path: Path, records: Sequence[Record]) -> None:
    """Converters often leave boxes in their old convention, which would train without a sign."""
    boxes = [(box, record) for record in records for box in record["annotations"]]
    if not boxes:
        return

    def valid_as_corners(box: Record, record: Record) -> bool:
        x, y, right, bottom = box["bbox"]
        return x < right - x <= record["width"] + 1 and y < bottom - y <= record["height"] + 1

    # YOLO's centres and sizes, taken for corners and sizes, reach 1.5.
    if 0 < max(max(box["bbox"]) for box, _ in boxes) <= 1.5:
        sign = "every box lies within its image's first pixel, so they look like fractions"
    elif all(starmap(valid_as_corners, boxes)) and 4 * sum(starmap(sticks_out, boxes)) > len(boxes):
        sign = "many boxes stick out of their image, and all would fit as [x0, y0, x1, y1]"
    else:
        return
    raise UserError(f'{path}: {sign}. Convert "bbox" to [x, y, width, height] in pixels.')


def _image_folder(path: Path, file_names: Sequence[str]) -> Path:
    """The first of the customary places that holds every image. The most specific come first."""
    here = path.absolute().parent
    split = path.stem.removeprefix("instances_")
    places = [here / split, here / "images" / split, here, here / "images", here / "data"]
    places += [here.parent / split, here.parent / "images" / split, here.parent / "images"]
    places += [here.parent]
    for folder in places:
        if all((folder / name).is_file() for name in file_names):
            return folder
    missing = {
        folder: [name for name in file_names if not (folder / name).is_file()]
        for folder in [here, *places]
    }
    nearest = min(missing, key=lambda folder: len(missing[folder]))
    raise UserError(
        f"{path}: {len(missing[nearest])} of its {len(file_names)} images are not in {nearest}: "
        f'{some_of(missing[nearest], 3)}. Put them there, or correct their "file_name".'
    )
