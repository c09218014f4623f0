"""A set in Detectron2's `DatasetCatalog`."""

from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ...errors import UserError
from ..entries import Box, Entry, Labels


def read_registered(name: str) -> Labels:
    try:
        dicts = DatasetCatalog.get(name)
    except (OSError, AssertionError) as error:
        raise UserError(f"Cannot load the registered data set {name}: {error}") from error
    metadata = MetadataCatalog.get(name)
    names = metadata.get("thing_classes")
    if not dicts or not names:
        raise UserError(f"The registered data set {name} is empty or has no thing_classes.")
    entries = []
    for position, record in enumerate(dicts):
        boxes = [
            Box(
                names[box["category_id"]],
                BoxMode.convert(list(map(float, box["bbox"])), box["bbox_mode"], BoxMode.XYXY_ABS),
                bool(box.get("iscrowd")),
                bool(box.get("difficult")),
            )
            for box in record.get("annotations", [])
        ]
        size = record.get("width") or 0, record.get("height") or 0
        entries.append(
            Entry(str(record["file_name"]), boxes, size, record.get("image_id", position))
        )
    own_ids = {v: k for k, v in metadata.get("thing_dataset_id_to_contiguous_id", {}).items()}
    classes = {name: own_ids.get(index, index) for index, name in enumerate(names)}
    return Labels("registered", entries, [Path.cwd()], classes)
