"""Training sets that a labeller fills in."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, pairwise_iou

from ..data import Dataset
from ..data.classes import find_classes, merge_classes
from ..data.dataset import Record
from ..data.images import read_image
from ..errors import UserError, some_of
from ..modeling import Detector
from .labeller import DetectorLabeller, Labeller

_FAINTEST_SCORE = 0.001
_SAME_OBJECT_IOU = 0.5


def pseudo_label(
    cfg: CfgNode, detector: Detector, datasets: Sequence[Dataset], classes: Sequence[str]
) -> Dataset:
    """The sets' images, model-labelled with the detector's confident boxes of `classes`."""
    name = some_of(dataset.name for dataset in datasets)
    threshold = cfg.DATASETS.PSEUDO_LABELS.SCORE_THRESH
    labeller = DetectorLabeller(detector.folded().for_prediction(_FAINTEST_SCORE))
    images = [record for dataset in datasets for record in dataset.records]
    records = labeller.label_records(images, classes, threshold)
    if not any(record["annotations"] for record in records):
        known = torch.tensor([i is not None for i in find_classes(labeller.classes, classes)])
        finds = labeller.find(map(read_image, images))
        best = max((s for x in finds for s in x.scores[known[x.pred_classes]].tolist()), default=0)
        raise UserError(
            f"The source detector finds nothing in {name} with a score of {threshold}; its best is "
            f"{best:.2f}. Label the shots, or lower DATASETS.PSEUDO_LABELS.SCORE_THRESH."
        )
    return Dataset(name, records, list(classes), list(range(1, len(classes) + 1)))


def with_missing_classes(
    labeller: Labeller,
    dataset: Dataset,
    missing: Sequence[str],
    threshold: float,
    looks: Sequence[Record] | None = None,
) -> Dataset:
    """
    Add the labeller's boxes of classes that `dataset` does not label, lest they become background.
    A box on an object that has a label is left out.

    Args:
        looks: for each record, the same objects in an image that the labeller finds easier.
    """
    classes, records = merge_classes(dataset.classes, missing), []
    places = find_classes(missing, classes)
    seen = labeller.label_records(looks or dataset.records, missing, threshold)
    for record, look in zip(dataset.records, seen, strict=True):
        free = (pairwise_iou(_boxes(look), _boxes(record)) < _SAME_OBJECT_IOU).all(1)
        added = [
            {**box, "category_id": places[box["category_id"]]}
            for box in compress(look["annotations"], free)
        ]
        records.append({**record, "annotations": record["annotations"] + added})
    return replace(dataset, records=records, classes=classes)


def _boxes(record: Record) -> Boxes:
    return Boxes(torch.tensor([box["bbox"] for box in record["annotations"]]))
