"""COCO's results format and scores, with the detector's classes matched to the set's by name."""

import contextlib
import io
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.evaluation.fast_eval_api import COCOeval_opt
from detectron2.structures import Boxes, Instances
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_convert

from ..data import Dataset
from ..data.classes import find_classes
from ..data.dataset import to_coco

# AP, AP50, AP75 and VOC07, and AP-<class>, AP50-<class> and VOC07-<class>. From 0 to 100.
Scores = dict[str, float]


def coco_results(
    dataset: Dataset, detections: Sequence[Instances], classes: Sequence[str]
) -> list[dict[str, Any]]:
    """
    Detections in COCO's results format, under the set's own ids. Classes that it lacks are left
    out. For a set that names no classes, `classes` are numbered from 1.
    """
    names = dataset.classes or classes
    category_ids: Sequence[int | str] = dataset.category_ids or range(1, len(classes) + 1)
    return [
        {
            "image_id": dataset.records[image]["image_id"],
            "category_id": category_ids[category],
            "bbox": bbox,
            "score": score,
            "file_name": dataset.records[image]["file_name"],
            "category_name": names[category],
        }
        for image, category, bbox, score in _rows(detections, find_classes(classes, names))
    ]


def read_results(dataset: Dataset, file: Path) -> list[Instances]:
    """Each image's detections, in the set's classes, from a file of :func:`coco_results`."""
    by_image = defaultdict(list)
    for row in json.loads(file.read_bytes()):
        by_image[row["image_id"]].append(row)
    detections = []
    for record in dataset.records:
        rows = by_image[record["image_id"]]
        boxes = torch.tensor([row["bbox"] for row in rows]).view(-1, 4)
        classes = [dataset.classes.index(row["category_name"]) for row in rows]
        detections.append(
            Instances(
                (record["height"], record["width"]),
                pred_boxes=Boxes(box_convert(boxes, "xywh", "xyxy")),
                scores=torch.tensor([row["score"] for row in rows]),
                pred_classes=torch.tensor(classes, dtype=torch.int64),
            )
        )
    return detections


def matched(
    dataset: Dataset,
    detections: Sequence[Instances],
    classes: Sequence[str],
    max_detections: int,
    kind: type[COCOeval] = COCOeval,
) -> COCOeval:
    """Once it has matched the boxes, in one range of areas."""
    results = [
        {"image_id": image + 1, "category_id": category + 1, "bbox": bbox, "score": score}
        for image, category, bbox, score in _rows(
            detections, find_classes(classes, dataset.classes)
        )
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = to_coco(dataset)
        for box in truth.dataset["annotations"]:
            if box.get("difficult"):
                box["area"] = -1  # pycocotools ignores a box that is outside its range of areas
        truth.createIndex()
        evaluation = kind(truth, truth.loadRes(results) if results else COCO(), "bbox")
        params = evaluation.params
        params.maxDets, params.areaRng = [max_detections], params.areaRng[:1]
        evaluation.evaluate()
    return evaluation


def coco_scores(
    dataset: Dataset, detections: Sequence[Instances], classes: Sequence[str], max_detections: int
) -> Scores:
    """The mean is over every class with boxes in the set; one not in `classes` scores 0."""
    evaluation = matched(dataset, detections, classes, max_detections, COCOeval_opt)
    evaluation.accumulate()
    scored = [dataset.classes.index(name) for name in dataset.scored_counts()]
    # [IoU thresholds from 0.5 to 0.95, classes]
    table = 100 * evaluation.eval["precision"][..., 0, 0].mean(axis=1)[:, scored]
    scores = {"AP": table.mean(), "AP50": table[0].mean(), "AP75": table[5].mean()}
    for name, column in zip(dataset.scored_counts(), table.T, strict=True):
        scores |= {f"AP-{name}": column.mean(), f"AP50-{name}": column[0]}
    return {key: float(value) for key, value in scores.items()}


def _rows(
    detections: Sequence[Instances], categories: Sequence[int | None]
) -> Iterator[tuple[int, int, list[float], float]]:
    """(image index, category, [x, y, width, height], score) for each class that has a category."""
    for image, found in enumerate(detections):
        fields = (found.pred_boxes.tensor, found.scores, found.pred_classes)
        for (x0, y0, x1, y1), score, index in zip(*(f.tolist() for f in fields), strict=True):
            if (category := categories[index]) is not None:
                yield image, category, [x0, y0, x1 - x0, y1 - y0], score
