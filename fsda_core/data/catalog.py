"""From what a user calls DATA, a registered name or a path, to a :class:`Dataset`."""

from collections.abc import Sequence
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ..errors import UserError, some_of
from ..log import logger
from .classes import find_classes, merge_classes
from .coco import read_coco
from .dataset import Dataset, annotation, clip_boxes
from .images import IMAGE_SUFFIXES, checked_size, is_image, list_files


def load_dataset(data: str | Path) -> Dataset:
    """Read a registered set, a COCO file, a folder of images or one image."""
    if str(data) in DatasetCatalog:
        return _read_registered(str(data))
    path = Path(data).expanduser()
    if not data or not path.exists():
        raise UserError(f"'{data}' is neither a file, a folder nor a registered data set.")
    if path.is_dir():
        return _read_folder(path)
    return _read_images(path, [path]) if is_image(path) else read_coco(path)


def absolute_name(data: str) -> str:
    """The same DATA, meaning the same from any working directory."""
    return data if not data or data in DatasetCatalog else str(Path(data).expanduser().absolute())


def _read_folder(folder: Path) -> Dataset:
    files = list_files(folder)
    # What `fsda predict` drew into a subfolder is not input.
    drawn = {file.with_name("pictures") for file in files if file.name == "predictions.json"}
    files = [file for file in files if drawn.isdisjoint(file.parents)]
    if others := [file.name for file in files if not is_image(file)]:
        logger.info(f"{folder}: not read as images: {some_of(others, 3)}.")
    return _read_images(folder, [file for file in files if is_image(file)])


def _read_images(origin: Path, files: Sequence[Path]) -> Dataset:
    if not files:
        raise UserError(f"{origin} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
    records = []
    for image_id, file in enumerate(files, start=1):
        width, height = checked_size(file, stated=(None, None))
        record = {"file_name": str(file.absolute()), "image_id": image_id, "annotations": []}
        records.append({**record, "width": width, "height": height})
    return Dataset(str(origin), records, classes=[], category_ids=[], labelled=False)


def _read_registered(name: str) -> Dataset:
    try:
        dicts = DatasetCatalog.get(name)
    except (OSError, AssertionError) as error:
        raise UserError(f"Cannot load the registered data set {name}: {error}") from error
    metadata = MetadataCatalog.get(name)
    names = metadata.get("thing_classes")
    if not dicts or not names:
        raise UserError(f"The registered data set {name} is empty or has no thing_classes.")
    classes = merge_classes(names)
    indices = [index or 0 for index in find_classes(names, classes)]
    own_ids = {v: k for k, v in metadata.get("thing_dataset_id_to_contiguous_id", {}).items()}

    records = []
    for position, record in enumerate(dicts):
        stated = (record.get("width"), record.get("height"))
        width, height = checked_size(record["file_name"], stated)
        boxes = [
            annotation(
                BoxMode.convert(list(map(float, box["bbox"])), box["bbox_mode"], BoxMode.XYXY_ABS),
                indices[box["category_id"]],
                box.get("iscrowd", False),
            )
            for box in record.get("annotations", [])
        ]
        identity = {"file_name": record["file_name"], "image_id": record.get("image_id", position)}
        records.append({**identity, "width": width, "height": height, "annotations": boxes})
    clip_boxes(records, name)
    firsts = [indices.index(index) for index in range(len(classes))]
    return Dataset(name, records, classes, [own_ids.get(first, first) for first in firsts])
