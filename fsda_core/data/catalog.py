"""From DATA to a :class:`Dataset`: the steps that all formats share."""

from collections.abc import Sequence
from itertools import starmap
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog

from .. import limits
from ..errors import UserError, some_of
from .class_map import ClassMap
from .classes import find_classes, merge_classes
from .dataset import Dataset, Record, annotation
from .images import PixelRule, inspect_image
from .intensity import with_intensity_range
from .locating import locate_images
from .problems import Problems
from .readers import coco, read_labels
from .readers.choice import IMAGES
from .readers.labels import Labels
from .readers.registered import read_registered
from .request import Request, Role


def load_dataset(data: str | Path, role: Role = Role.ANY, cfg: CfgNode | None = None) -> Dataset:
    """
    Read a registered set, or labels or images in any format of docs/data.md.

    Args:
        cfg: for `DATASETS.CLASS_MAP` and `INPUT.PIXELS`.
    """
    problems = Problems()
    dataset = read_dataset(data, role, cfg, problems)
    problems.report()
    return dataset


def read_dataset(data: str | Path, role: Role, cfg: CfgNode | None, problems: Problems) -> Dataset:
    """As much of the set as is sound. It raises only if nothing can be read."""
    if str(data) in DatasetCatalog:
        request, labels = Request(Path(data), role, problems=problems), read_registered(str(data))
    else:
        request = Request.parse(str(data), role, problems)
        labels = read_labels(request)
    if not labels.entries and not problems.errors:
        raise UserError("\n".join([f"{data} lists no images.", *problems.warnings]))
    name, rule = str(data), PixelRule.from_config(cfg)
    own_names = list(
        dict.fromkeys([*labels.classes, *(b.name for e in labels.entries for b in e.boxes)])
    )
    if len(own_names) > limits.CLASSES:
        raise UserError(f"{name} has over {limits.CLASSES} classes. Check its class names.")
    class_map = ClassMap.read(cfg.DATASETS.CLASS_MAP if cfg else "")
    renamed = {own: new for own in own_names if (new := class_map(own))}
    classes = merge_classes(renamed.values())
    indices = dict(zip(renamed, find_classes(list(renamed.values()), classes), strict=True))

    records = []
    for position, (entry, file) in enumerate(locate_images(request, labels), start=1):
        with problems.at(file):
            record = inspect_image(file, entry.size, rule)
            x, y = (record["width"], record["height"]) if labels.fractional else (1, 1)
            record["image_id"] = position if entry.image_id is None else entry.image_id
            record["annotations"] = [
                annotation([x0 * x, y0 * y, x1 * x, y1 * y], index, crowd, difficult)
                for own, (x0, y0, x1, y1), crowd, difficult in entry.boxes
                if (index := indices.get(own)) is not None
            ]
            records.append(record)
    if sign := _sign_of_another_convention(labels, records):
        problems.errors.append(f"{name}: {sign}")
    if turned := [r["file_name"] for r in records if r.pop("turned", False) and r["annotations"]]:
        problems.warnings.append(
            f"{name}: EXIF data turns or mirrors {len(turned)} images ({some_of(turned, 3)}). "
            "Their boxes are taken as drawn on what a viewer shows: see `data check --sheet`."
        )
    _clip_boxes(records, name, problems)
    ids = _category_ids(labels, indices, len(classes))
    dataset = Dataset(
        name, records, classes, ids, labels.format != IMAGES, labels.format, own_names
    )
    return with_intensity_range(dataset, cfg, problems, role in (Role.SOURCE, Role.SHOTS))


def _category_ids(labels: Labels, indices: dict[str, int | None], count: int) -> list[int | str]:
    """The file's own, or from 1. Of names that are one class, that which has boxes gives the id."""
    used = {box.name for entry in labels.entries for box in entry.boxes}
    ordered = sorted(indices, key=used.__contains__)
    own = {indices[name]: id for name in ordered if (id := labels.classes.get(name)) is not None}
    return [own.get(index, index + 1) for index in range(count)]


def _sign_of_another_convention(labels: Labels, records: Sequence[Record]) -> str | None:
    """Converters often leave boxes in their old convention, which would train without a sign."""
    boxes = [(box, record) for record in records for box in record["annotations"]]
    if not boxes or labels.fractional:
        return None

    def valid_as_corners(box: Record, record: Record) -> bool:
        x, y, right, bottom = box["bbox"]
        return x < right - x <= record["width"] + 1 and y < bottom - y <= record["height"] + 1

    # YOLO's centres and sizes, taken for corners and sizes, reach 1.5.
    if 0 < max(max(box["bbox"]) for box, _ in boxes) <= 1.5:
        return "all boxes lie within a pixel, so they look like fractions. Convert them to pixels."
    suspect = labels.format == coco.FORMAT and all(starmap(valid_as_corners, boxes))
    if suspect and 4 * sum(starmap(_sticks_out, boxes)) > len(boxes):
        return (
            "many boxes stick out of their image, and all would fit as [x0, y0, x1, y1]. "
            'Convert "bbox" to [x, y, width, height].'
        )
    return None


def _sticks_out(box: Record, record: Record) -> bool:
    """Whether a box leaves its image by more than rounding explains."""
    x0, y0, x1, y1 = box["bbox"]
    return (
        max(-min(x0, y0, x1, y1), max(x0, x1) - record["width"], max(y0, y1) - record["height"]) > 2
    )


def _clip_boxes(records: Sequence[Record], origin: str, problems: Problems) -> None:
    """In place. Those left with no area are dropped."""
    clipped, dropped = [], []
    for record in records:
        kept, width, height = [], record["width"], record["height"]
        for box in record["annotations"]:
            x0, y0, x1, y1 = box["bbox"]
            corners = [
                max(min(x0, x1), 0.0),
                max(min(y0, y1), 0.0),
                min(max(x0, x1), width),
                min(max(y0, y1), height),
            ]
            if corners[0] < corners[2] and corners[1] < corners[3]:
                clipped += [record["file_name"]] * _sticks_out(box, record)
                box["bbox"] = corners
                kept.append(box)
            else:
                dropped.append(record["file_name"])
        record["annotations"] = kept
    for files, text in (
        (clipped, "clipped {} boxes that stick out of their image"),
        (dropped, "skipped {} boxes with no area inside their image"),
    ):
        if files:
            problems.warnings.append(
                f"{origin}: {text.format(len(files))}, in {some_of(dict.fromkeys(files), 3)}."
            )
