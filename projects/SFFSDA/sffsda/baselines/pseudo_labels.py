"""Training sets that the source detector labels."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.structures import Instances

from fsda_core.checkpoint import read_checkpoint
from fsda_core.data import Dataset, load_dataset
from fsda_core.data.classes import find_classes, merge_classes
from fsda_core.data.dataset import annotation, to_coco
from fsda_core.data.images import read_image
from fsda_core.evaluation import detect_image
from fsda_core.files import write_json

from ..generated_set import IMAGES, save_png
from ..source_detector import TRIAL_IMAGES, SourceDetector


def label_synthesized(cfg: CfgNode, synthesized: Path, path: Path) -> None:
    """The synthesized images, with the source detector in the place of the label head."""
    dataset = load_dataset(synthesized)
    trial = [read_image(record) for record in dataset.records[:TRIAL_IMAGES]]
    source = SourceDetector(cfg, read_checkpoint(cfg.MODEL.WEIGHTS).build(cfg), trial)
    detect = partial(source, threshold=cfg.SFFSDA.LABELS.SCORE_THRESH)
    _write(dataset, detect, source.classes, path)


def label_targets(cfg: CfgNode, targets: Dataset, path: Path) -> None:
    """The real target images. They are copied as the detector sees them: upright, in 8 bits."""
    settings, detector = cfg.SFFSDA.LABELS, read_checkpoint(cfg.MODEL.WEIGHTS).build(cfg)
    records = []
    for index, record in enumerate(targets.records):
        save_png(read_image(record), file := path.parent / IMAGES / f"{index:05d}.png")
        size = {key: record[key] for key in ("width", "height")}
        records.append({"file_name": str(file), **size, "annotations": []})
    copies = Dataset(targets.name, records, merge_classes(settings.CLASSES or detector.classes), [])
    detect = partial(detect_image, cfg, detector.for_prediction(settings.SCORE_THRESH))
    _write(copies, detect, detector.classes, path)


def _write(
    dataset: Dataset, detect: Callable[[np.ndarray], Instances], outputs: list[str], path: Path
) -> None:
    """As in synthesis, images without a confident box are left out."""
    categories, records = find_classes(outputs, dataset.classes), []
    for record in dataset.records:
        found = detect(read_image(record))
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
