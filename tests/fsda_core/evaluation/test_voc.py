import pytest
import torch
from detectron2.structures import Boxes, Instances

from fsda_core.data import Dataset
from fsda_core.data.dataset import annotation
from fsda_core.evaluation import all_point_scores, voc07_scores


def found(*rows):
    table = torch.tensor(rows, dtype=torch.float32).view(-1, 6)
    fields = {"scores": table[:, 4], "pred_classes": table[:, 5].long()}
    return Instances((99, 99), pred_boxes=Boxes(table[:, :4]), **fields)


def test_both_scores_worked_by_hand():
    a, b, difficult = [0, 0, 10, 10], [20, 20, 30, 30], [50, 50, 60, 60]
    records = [
        {"annotations": [annotation(a, 0), annotation(b, 0), annotation(difficult, 0, crowd=True)]},
        {"annotations": [annotation(a, 0), annotation(b, 0), annotation(difficult, 1)]},
        {"annotations": []},
    ]
    detections = [
        # A hit, the difficult object (ignored), a second box on the first object, and a hit.
        found([*a, 0.9, 1], [*difficult, 0.85, 1], [*a, 0.8, 1], [*b, 0.5, 1]),
        found([0, 0, 10, 12, 0.6, 1], [20, 20, 30, 45, 0.4, 1]),  # IoU 0.83 and 0.4
        found([*a, 0.7, 1]),
    ]
    dataset = Dataset("set", records, ["cat", "dog"], [1, 2])
    scores = voc07_scores(dataset, detections, ["other", "Cat"])
    # Hit, miss, miss, hit, hit, miss: precision 1 up to recall 0.25, and 3/5 up to 0.75.
    cat = 100 * (3 * 1 + 5 * 0.6) / 11
    assert scores == pytest.approx({"VOC07": cat / 2, "VOC07-cat": cat, "VOC07-dog": 0})
    # The box on the crowd is false too: hit, three misses, hit, hit. The first hit has no area.
    scores = all_point_scores(dataset, detections, ["other", "Cat"])
    cat = 100 * (0.25 * 3 / 6 + 0.25 * 3 / 6)
    assert scores == pytest.approx(
        {"AllPoint50": cat / 2, "AllPoint50-cat": cat, "AllPoint50-dog": 0}
    )
