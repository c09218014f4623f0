"""Pascal VOC 2007's 11-point AP at IoU 0.5, which the SSD literature reports."""

from collections.abc import Sequence

import numpy as np
import torch
from detectron2.evaluation.pascal_voc_evaluation import voc_ap
from detectron2.structures import Boxes, Instances, pairwise_iou

from ..data import Dataset
from ..data.classes import find_classes
from ..data.dataset import Record
from .coco import Scores


def voc07_scores(
    dataset: Dataset, detections: Sequence[Instances], classes: Sequence[str]
) -> Scores:
    """`VOC07` and `VOC07-<class>`. Crowd regions count as difficult objects."""
    scores = {}
    for name, count in dataset.scored_counts().items():
        (output,), category = find_classes([name], classes), dataset.classes.index(name)
        outcomes = [
            outcome
            for record, found in zip(dataset.records, detections, strict=True)
            if output is not None
            for outcome in _judge(record, category, found[found.pred_classes == output])
        ]
        hits = np.cumsum([hit for _, hit in sorted(outcomes, key=lambda pair: -pair[0])])
        precision = hits / np.arange(1, len(hits) + 1)
        scores[f"VOC07-{name}"] = 100 * float(voc_ap(hits / count, precision, use_07_metric=True))
    return {"VOC07": float(np.mean(list(scores.values()))), **scores}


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
