"""The papers' own APs at IoU 0.5, both on Pascal VOC's matching."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from detectron2.evaluation.pascal_voc_evaluation import voc_ap
from detectron2.structures import Boxes, Instances, pairwise_iou

from ..data import Dataset
from ..data.classes import find_classes
from ..data.dataset import Record, objects
from .coco import Scores


def voc07_scores(
    dataset: Dataset, detections: Sequence[Instances], classes: Sequence[str]
) -> Scores:
    """
    `VOC07` and `VOC07-<class>`: the 11-point AP that the SSD literature reports. Crowd regions
    count as difficult objects.
    """
    scores = {
        f"VOC07-{name}": 100 * float(voc_ap(recall, precision, use_07_metric=True))
        for name, recall, precision in _curves(dataset, detections, classes)
    }
    return {"VOC07": float(np.mean(list(scores.values()))), **scores}


def all_point_scores(
    dataset: Dataset, detections: Sequence[Instances], classes: Sequence[str]
) -> Scores:
    """
    `AllPoint50` and `AllPoint50-<class>`, as AsyFOD's authors score: the area under the precision
    envelope from the first detection's recall on. Nothing is ignored, so a detection on a crowd or
    a difficult object is false.
    """
    records = [
        {"annotations": [box for box in objects(record) if not box.get("difficult")]}
        for record in dataset.records
    ]
    scores = {}
    for name, recall, precision in _curves(replace(dataset, records=records), detections, classes):
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        scores[f"AllPoint50-{name}"] = 100 * float(np.diff(recall) @ envelope[1:])
    return {"AllPoint50": float(np.mean(list(scores.values()))), **scores}


def _curves(
    dataset: Dataset, detections: Sequence[Instances], classes: Sequence[str]
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each class's name, and its recall and precision after each detection, best first."""
    for name, count in dataset.scored_counts().items():
        (output,), category = find_classes([name], classes), dataset.classes.index(name)
        outcomes = [
            outcome
            for record, found in zip(dataset.records, detections, strict=True)
            if output is not None
            for outcome in _judge(record, category, found[found.pred_classes == output])
        ]
        hits = np.cumsum([hit for _, hit in sorted(outcomes, key=lambda pair: -pair[0])])
        yield name, hits / count, hits / np.arange(1, len(hits) + 1)


def _judge(record: Record, category: int, found: Instances) -> list[tuple[float, bool]]:
    """Each detection's score, and whether it is the first on an object."""
    truth = [box for box in record["annotations"] if box["category_id"] == category]
    if not truth:
        return [(score, False) for score in found.scores.tolist()]
    found = found[found.scores.argsort(descending=True, stable=True)]
    boxes = Boxes(torch.tensor([box["bbox"] for box in truth]))
    overlaps, nearest = pairwise_iou(found.pred_boxes, boxes).max(1)
    outcomes, taken = [], set()
    for score, overlap, index in zip(
        *(t.tolist() for t in (found.scores, overlaps, nearest)), strict=True
    ):
        if overlap < 0.5:
            outcomes.append((score, False))
        elif not (truth[index]["iscrowd"] or truth[index].get("difficult")):
            outcomes.append((score, index not in taken))
            taken.add(index)
    return outcomes
