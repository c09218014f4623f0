import os
from dataclasses import replace
from pathlib import Path

from detectron2.config import CfgNode

from fsda_core.checkpoint import read_checkpoint
from fsda_core.data import load_dataset
from fsda_core.data.classes import find_classes
from fsda_core.data.dataset import annotation, to_coco
from fsda_core.data.images import read_image
from fsda_core.files import write_json

from ..source_detector import TRIAL_IMAGES, SourceDetector


def label_synthesized(cfg: CfgNode, synthesized: Path, path: Path) -> None:
    """
    The synthesized images, with the source detector in the place of the label head. As in
    synthesis, those without a confident box are left out.
    """
    dataset = load_dataset(synthesized)
    trial = [read_image(record) for record in dataset.records[:TRIAL_IMAGES]]
    source = SourceDetector(cfg, read_checkpoint(cfg.MODEL.WEIGHTS).build(cfg), trial)
    categories, records = find_classes(source.classes, dataset.classes), []
    for record in dataset.records:
        found = source(read_image(record), cfg.SFFSDA.LABELS.SCORE_THRESH)
        boxes = [
            annotation(corners, category)
            for corners, index in zip(
                found.pred_boxes.tensor.tolist(), found.pred_classes, strict=True
            )
            if (category := categories[index]) is not None
        ]
        # Relative, so that the run folder can move.
        name = os.path.relpath(record["file_name"], path.parent)
        records += [{**record, "file_name": name, "annotations": boxes}] if boxes else []
    write_json(path, to_coco(replace(dataset, records=records)))
