"""
COCO JSON. Detectron2's reader numbers each file's classes separately, and drops a box whose polygon
is malformed. This one keeps the names and never decodes segmentations.
"""

import reprlib
from pathlib import Path
from typing import Any

from ...errors import UserError
from ..classes import class_key
from ..entries import Box, Entry, Labels
from ..folders import usual_folders
from ..request import Request
from .values import class_name, flag, number, stated_size, turned

FORMAT = "COCO"


def read_coco(request: Request, path: Path, content: dict[str, Any]) -> Labels:
    content = {key.lower(): value for key, value in content.items()}
    sections = {key: content.get(key) or [] for key in ("images", "categories", "annotations")}
    for key, section in sections.items():
        if not isinstance(section, list):
            raise UserError(f'{path}: "{key}" must be a list.')
    if not sections["images"]:
        raise UserError(f'{path} is empty: its "images" list has no entries.')

    images: dict[str, Entry] = {}
    for position, item in enumerate(sections["images"]):
        with request.problems.at(f"{path}, images[{position}]"):
            if _id(item["id"]) in images:
                raise ValueError(f"another image has the id {item['id']!r}")
            if not isinstance(item["file_name"], str):
                raise ValueError('"file_name" must be text')
            size = stated_size(item.get("width"), item.get("height"))
            images[_id(item["id"])] = Entry(item["file_name"], size=size, image_id=item["id"])

    names: dict[str, str] = {}
    own_ids: dict[str, int | str] = {}
    groups: set[str] = set()
    for position, item in enumerate(sections["categories"]):
        with request.problems.at(f"{path}, categories[{position}]"):
            if (key := _id(item["id"])) in names:
                raise ValueError(f"another category has the id {item['id']!r}")
            names[key], own_ids[key] = class_name(item["name"]), item["id"]
            groups |= {str(item.get("supercategory"))} - {names[key]}

    info = content.get("info")
    label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    used = set()
    for position, item in enumerate(sections["annotations"]):
        with request.problems.at(f"{path}, annotations[{position}]"):
            image, category = _id(item["image_id"]), _id(item["category_id"])
            if image not in images:
                raise ValueError(f"no image has the id {image!r}")
            if category not in names:
                raise ValueError(f"no category has the id {category!r}")
            box, size = _box(item, names[category]), images[image].size
            if label_studio and item.get("segmentation") and all(size):
                # It scales polygons, unlike rectangles, by the size before EXIF rotation.
                shares = [value / side for value, side in zip(box.corners, size * 2, strict=True)]
                box = box._replace(corners=shares, fractional=True)
            images[image].boxes.append(box)
            used.add(category)

    # Roboflow lists a name twice, as a group and as a class: answer with the id that has boxes.
    taken = {class_key(names[key]) for key in used}
    names = {
        key: name
        for key, name in names.items()
        if key in used or not (name in groups and class_key(name) in taken)
    }
    classes: dict[str, int | str | None] = dict.fromkeys(names.values())
    classes |= {names[key]: own_ids[key] for key in sorted(names, key=used.__contains__)}
    folders = usual_folders(path.parent, split=path.stem.removeprefix("instances_"))
    upright = label_studio or path.name == "result.json"  # Label Studio's name for it
    return Labels(FORMAT, list(images.values()), folders, classes, upright=upright)


def _box(item: dict[str, Any], name: str) -> Box:
    if not isinstance(item["bbox"], list) or len(item["bbox"]) != 4:
        raise ValueError(f'"bbox" must be [x, y, width, height], not {reprlib.repr(item["bbox"])}')
    x, y, width, height = map(number, item["bbox"])
    corners, crowd = (x, y, x + width, y + height), flag(item.get("iscrowd"))
    if not isinstance(marks := item.get("attributes"), dict):
        return Box(name, corners, crowd, flag(item.get("difficult")))
    # CVAT's. It calls every mask a crowd, and gives a turned rectangle as it was before the turn.
    outline = item.get("segmentation")
    return Box(
        name,
        corners if outline else turned(corners, marks.get("rotation")),
        (crowd and not isinstance(outline, dict)) or flag(marks.get("is_crowd")),
        flag(item.get("difficult")) or flag(marks.get("difficult")),
    )


def _id(value: Any) -> str:
    """One key for the ways in which a file may spell an id: 7, 7.0 and "7"."""
    if not isinstance(value, int | float | str):
        raise ValueError(f"{reprlib.repr(value)} is not an id")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
