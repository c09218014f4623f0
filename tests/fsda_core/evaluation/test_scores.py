import json

import pytest
import torch
from detectron2.structures import Boxes, Instances
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fsda_core.checkpoint import load_config, load_detector
from fsda_core.data import Dataset, load_dataset
from fsda_core.data.dataset import annotation
from fsda_core.evaluation import coco_scores, evaluate
from fsda_core.evaluation.voc import voc07_scores
from tests.helpers import edited_labels

CAT, DOG, CROWD = [0, 0, 10, 10], [20, 20, 40, 40], [50, 50, 90, 90]


def pets(*boxes):
    record = {"file_name": "a.jpg", "image_id": 0, "width": 99, "height": 99, "annotations": boxes}
    return Dataset("pets", [record], ["unused", "cat", "dog"], [0, 1, 2])


def found(boxes, classes):
    fields = {"scores": torch.linspace(0.9, 0.5, len(boxes)), "pred_classes": torch.tensor(classes)}
    return [Instances((99, 99), pred_boxes=Boxes(torch.tensor(boxes).view(-1, 4)), **fields)]


@pytest.mark.parametrize(
    ("boxes", "indices", "classes", "ap50"),
    [
        ([CAT, DOG], [1, 0], ["Dog", "cat"], 100),
        ([CAT, DOG], [0, 1], ["Dog", "cat"], 0),
        ([CAT, DOG], [0, 1], ["cat", "bird"], 50),
        ([[60, 60, 70, 70], CAT, DOG], [0, 0, 1], ["cat", "dog"], 100),
        ([[40, 0, 50, 10], CAT, DOG], [0, 0, 1], ["cat", "dog"], 75),
        ([], [], ["cat", "dog"], 0),
    ],
    ids=["by name", "swapped", "unknown class", "in a crowd", "false alarm", "nothing"],
)
def test_scores(boxes, indices, classes, ap50):
    dataset = pets(annotation(CAT, 1), annotation(DOG, 2), annotation(CROWD, 1, crowd=True))
    assert coco_scores(dataset, found(boxes, indices), classes, 100)["AP50"] == pytest.approx(ap50)


def test_a_crowded_image_is_scored_past_100_detections():
    boxes = [[x, y, x + 5, y + 5] for x in range(0, 90, 6) for y in range(0, 90, 6)]
    dataset = pets(*(annotation(box, 1) for box in boxes))
    assert coco_scores(dataset, found(boxes, [0] * 225), ["cat"], 300)["AP"] == pytest.approx(100)


def test_the_written_results_score_the_same_in_pycocotools(source_run, scenes, tmp_path):
    def renumber(content):
        content["categories"].reverse()
        for entry in content["categories"] + content["images"]:
            entry["id"] = 100 - entry["id"]
        for box in content["annotations"]:
            box.update(category_id=100 - box["category_id"], image_id=100 - box["image_id"])

    labels = edited_labels(scenes.test, tmp_path / "other.json", renumber)
    cfg, detector = load_config(source_run.model), load_detector(source_run.model)
    scores = evaluate(cfg, detector, [load_dataset(labels)], tmp_path)["other"]
    assert scores == pytest.approx(source_run.scores)

    truth = COCO(labels)
    results = json.loads((tmp_path / "other" / "coco_instances_results.json").read_text())
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert [scores[k] for k in ("AP", "AP50", "AP75")] == pytest.approx(100 * evaluation.stats[:3])


def test_a_difficult_box_is_neither_a_miss_nor_a_false_detection():
    easy, hard = [0, 0, 10, 10], [20, 20, 40, 40]
    boxes = [
        annotation(easy, 0),
        annotation(hard, 0, difficult=True),
        annotation(hard, 1, difficult=True),
    ]
    record = {"file_name": "a", "width": 50, "height": 50, "annotations": boxes}
    dataset = Dataset("a", [record], ["a", "b"], [1, 2])
    for corners in ([easy], [hard, easy]):
        found = Instances(
            (50, 50),
            pred_boxes=Boxes(torch.tensor(corners)),
            scores=torch.linspace(0.9, 0.8, len(corners)),
            pred_classes=torch.zeros(len(corners), dtype=torch.int64),
        )
        assert coco_scores(dataset, [found], ["a", "b"], 100)["AP"] == pytest.approx(100)
        assert voc07_scores(dataset, [found], ["a", "b"])["VOC07"] == pytest.approx(100)
