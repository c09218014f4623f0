import os
from dataclasses import replace
from pathlib import Path

from detectron2.config import CfgNode

from fsda_core.checkpoint import read_checkpoint
from fsda_core.data import load_dataset
from fsda_core.data.dataset import to_coco
from fsda_core.data.images import read_image
from fsda_core.files import write_json
from fsda_core.teaching import CloseUps


def label_synthesized(cfg: CfgNode, synthesized: Path, path: Path) -> None:
    """
    The synthesized images, with the source detector in the place of the label head. As in
    synthesis, those without a confident box are left out.
    """
    dataset, threshold = load_dataset(synthesized), cfg.SFFSDA.LABELS.SCORE_THRESH
    detector = read_checkpoint(cfg.MODEL.WEIGHTS).build(cfg)
    labeller = CloseUps(detector, map(read_image, dataset.records))
    records = [
        # Relative, so that the run folder can move.
        {**record, "file_name": os.path.relpath(record["file_name"], path.parent)}
        for record in labeller.label_records(dataset.records, dataset.classes, threshold)
        if record["annotations"]
    ]
    write_json(path, to_coco(replace(dataset, records=records)))
