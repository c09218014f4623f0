"""Putting entries and their images together, and checking that they fit."""

from collections.abc import Mapping, Sequence
from itertools import starmap

from .dataset import Record, annotation
from .entries import Entry, Labels
from .images import QUARTER_TURNS, PixelRule, inspect_image
from .problems import Problems
from .readers import coco

_ROUNDING = 2  # pixels


def make_records(
    name: str,
    labels: Labels,
    pairs: Sequence[tuple[Entry, str]],
    indices: Mapping[str, int],
    rule: PixelRule,
    problems: Problems,
) -> list[Record]:
    """`pairs` are entries with their image files. Classes that are not in `indices` are dropped."""
    sized: list[tuple[Record, tuple[float, float]]] = []
    for position, (entry, file) in enumerate(pairs, start=1):
        with problems.at(file):
            record = inspect_image(file, rule, problems)
            record["image_id"] = position if entry.image_id is None else entry.image_id
            record["annotations"] = boxes = []
            for own, (x0, y0, x1, y1), crowd, difficult, fractional in entry.boxes:
                if own in indices:
                    x, y = (record["width"], record["height"]) if fractional else (1, 1)
                    corners = x0 * x, y0 * y, x1 * x, y1 * y
                    boxes.append(annotation(corners, indices[own], crowd, difficult))
            sized.append((record, entry.size))
    records = _of_stated_size(sized, labels.upright, problems)
    in_pixels = any(not box.fractional for entry, _ in pairs for box in entry.boxes)
    if in_pixels and (sign := _sign_of_another_convention(labels, records)):
        problems.errors.append(f"{name}: {sign}")
    for record in records:
        _clean_boxes(record, problems)
    return records


def _of_stated_size(
    sized: Sequence[tuple[Record, tuple[float, float]]], upright: bool, problems: Problems
) -> list[Record]:
    """
    Where labels state the size from before an EXIF quarter turn, the boxes may be from before it
    too, or from after it, as Label Studio's are. Boxes that fit only one way tell which.
    """
    unturned = {
        record["file_name"]: record
        for record, stated in sized
        if record.get("turned") in QUARTER_TURNS
        and stated == (record["height"], record["width"]) != stated[::-1]
    }
    boxes = [(box, record) for record in unturned.values() for box in record["annotations"]]
    fit_after = not any(_sticks_out(box, r["width"], r["height"]) for box, r in boxes)
    fit_before = not any(_sticks_out(box, r["height"], r["width"]) for box, r in boxes)
    upright = (
        not boxes or (upright and (fit_after or not fit_before)) or (fit_after and not fit_before)
    )

    records = []
    for record, stated in sized:
        file, width, height = record["file_name"], record["width"], record["height"]
        if all(stated) and stated != (width, height) and not (upright and file in unturned):
            remedy = "Use the images that were labelled, or scale the labels to these."
            if file in unturned:
                remedy = (
                    "Its EXIF data turns it. If the boxes were drawn on what a viewer shows, swap "
                    "the labels' width and height. If not, remove the orientation tag."
                )
            problems.errors.append(
                f"{file} is {width}x{height}, but its labels say {stated[0]:g}x{stated[1]:g}. "
                + remedy
            )
            continue
        # A stated size vouches for a quarter turn of an oblong image. Nothing does for the others.
        turn = record.pop("turned", None)
        vouched = turn in QUARTER_TURNS and stated == (width, height) and width != height
        if turn and record["annotations"] and not vouched:
            problems.tally(
                "EXIF data turns or mirrors {} images. Their boxes are taken as drawn on what a "
                "viewer shows: see `data check --sheet`",
                file,
            )
        records.append(record)
    return records


def _sign_of_another_convention(labels: Labels, records: Sequence[Record]) -> str | None:
    """Converters often leave boxes in their old convention, which would train without a sign."""
    boxes = [(box, r["width"], r["height"]) for r in records for box in r["annotations"]]

    def valid_as_corners(box: Record, width: int, height: int) -> bool:
        x, y, right, bottom = box["bbox"]
        return x < right - x <= width + 1 and y < bottom - y <= height + 1

    # YOLO's centres and sizes, taken for corners and sizes, reach 1.5.
    if 0 < max((max(box["bbox"]) for box, _, _ in boxes), default=0) <= 1.5:
        return "all boxes lie within a pixel, so they look like fractions. Convert them to pixels."
    suspect = labels.format == coco.FORMAT and all(starmap(valid_as_corners, boxes))
    if suspect and 4 * sum(starmap(_sticks_out, boxes)) > len(boxes):
        return (
            "many boxes stick out of their image, and all would fit as [x0, y0, x1, y1]. "
            'Convert "bbox" to [x, y, width, height].'
        )
    return None


def _sticks_out(box: Record, width: int, height: int) -> bool:
    x0, y0, x1, y1 = box["bbox"]
    return max(-min(x0, y0, x1, y1), max(x0, x1) - width, max(y0, y1) - height) > _ROUNDING


def _clean_boxes(record: Record, problems: Problems) -> None:
    """Clip them to the image, and drop those that are then empty or repeated."""
    file, width, height = record["file_name"], record["width"], record["height"]
    kept: dict[tuple[float, ...], Record] = {}
    for box in record["annotations"]:
        x0, y0, x1, y1 = box["bbox"]
        left, top = max(min(x0, x1), 0.0), max(min(y0, y1), 0.0)
        right, bottom = min(max(x0, x1), width), min(max(y0, y1), height)
        key = (
            box["category_id"],
            box["iscrowd"],
            *(round(v, 2) for v in (left, top, right, bottom)),
        )
        if left >= right or top >= bottom:
            problems.tally("skipped {} boxes with no area inside their image", file)
        elif key in kept:
            problems.tally("skipped {} duplicate boxes, which repeat another", file)
        else:
            if _sticks_out(box, width, height):
                problems.tally("clipped {} boxes that stick out of their image", file)
            kept[key] = box | {"bbox": [left, top, right, bottom]}
    record["annotations"] = list(kept.values())
