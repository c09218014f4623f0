"""A run's unlabelled images with the teacher's labels, made once and kept in its folder."""

from dataclasses import replace
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint import load_detector
from ..config import as_overrides, flatten
from ..data import Dataset
from ..data.commands import coco_at
from ..data.dataset import annotation
from ..errors import refusing_damage, require_format
from ..files import write_json
from ..log import logger
from ..modeling import Detector
from ..parsing import read_json
from ..report import contact_sheet, save_picture
from ..teaching import teach
from .run_data import RunData, labelled_classes
from .run_folder import TEACHER_LABELS, TEACHER_SHEET

FORMAT_VERSION = 1
FEWEST_TAUGHT_IMAGES = 4  # fewer would be learnt by heart, with the teacher's mistakes
_SHARED_KEYS = ("MODEL.DEVICE", "SOLVER.PRECISION", "DATASETS.CLASS_MAP")
_KIND = "a teacher's labels"


def taught_set(cfg: CfgNode, student: Detector, data: RunData, folder: Path) -> Dataset:
    """Those of the unlabelled images that are worth training on. Every process calls this."""
    file, classes = folder / TEACHER_LABELS, labelled_classes([*data.source, *data.shots])
    images = [record for dataset in data.unlabelled for record in dataset.records]
    whole = Dataset(str(file), images, classes or student.classes, [], labelled=False)
    if comm.is_main_process() and not file.exists():
        _write(cfg, student, data, whole, file)
    content = comm.all_gather(read_json(file) if comm.is_main_process() else None)[0]
    require_format(content, FORMAT_VERSION, file, _KIND, key="annotations")
    with refusing_damage(file, _KIND):
        records = {x["id"]: {**images[x["index"]], "annotations": []} for x in content["images"]}
        for box in content["annotations"]:
            x, y, width, height = box["bbox"]
            own = annotation([x, y, x + width, y + height], box["category_id"] - 1, box["iscrowd"])
            records[box["image_id"]]["annotations"].append(own)
    return replace(whole, records=list(records.values()))


def _write(cfg: CfgNode, student: Detector, data: RunData, whole: Dataset, file: Path) -> None:
    shared = as_overrides({key: flatten(cfg)[key] for key in _SHARED_KEYS})
    detectors = [student, *(load_detector(model, shared) for model in cfg.TEACHER.MODELS)]
    labels = teach(cfg, detectors, whole.records, data.shots, data.source, whole.classes)
    records = [{**whole.records[index], "annotations": own} for index, own in labels.items()]
    content = coco_at(taught := replace(whole, records=records), file)
    for image, index in zip(content["images"], labels, strict=True):
        image["index"] = index  # among the run's unlabelled images, which may move
    content["info"] = {"description": "Model-labelled. A crowd is where the teacher was unsure."}
    if records:
        save_picture(contact_sheet(taught, 24, 320, 6), sheet := file.with_name(TEACHER_SHEET))
        logger.info(f"Its labels: {file}\nPictures: {sheet}")
    write_json(file, {"format_version": FORMAT_VERSION, **content})
