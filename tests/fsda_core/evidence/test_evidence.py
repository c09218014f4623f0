import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

from fsda_core.data import Dataset, load_dataset
from fsda_core.data.dataset import annotation
from fsda_core.evaluation import coco_results, coco_scores
from fsda_core.evidence import Comparison, Contender, Folds, judge
from fsda_core.evidence.folds import near_copies
from fsda_core.evidence.matches import match
from fsda_core.evidence.threshold import best_threshold

CLASSES = ["a", "b"]


def random_set(rng, count, boxes=4):
    def box():
        corner = rng.uniform(0, 400, 2)
        return annotation([*corner, *(corner + 50)], int(rng.integers(2)), rng.random() < 0.1)

    records = [
        {"file_name": f"{i}.jpg", "image_id": i, "width": 500, "height": 500}
        | {"annotations": [box() for _ in range(boxes)]}
        for i in range(count)
    ]
    return Dataset("set", records, CLASSES, [1, 2])


def found_in(dataset, rng, error):
    """Each box twice, about `error` pixels off."""
    detections = []
    for record in dataset.records:
        boxes = 2 * record["annotations"]
        corners = np.array([box["bbox"] for box in boxes]) + rng.normal(0, error, (len(boxes), 1))
        detections.append(
            Instances(
                (500, 500),
                pred_boxes=Boxes(torch.tensor(corners)),
                scores=torch.tensor(rng.random(len(boxes))).float(),
                pred_classes=torch.tensor([box["category_id"] for box in boxes]),
            )
        )
    return detections


def compared(dataset, before, after, folder, groups=None):
    contenders = {}
    for name, found in (("source-only", before), ("ours", after)):
        (folder / name).write_text(json.dumps(coco_results(dataset, found, CLASSES)))
        contenders[name] = Contender([], folder / name)
    return Comparison(None, dataset, contenders, groups)


@pytest.mark.parametrize("seed", range(4))
def test_weighted_ap_is_pycocotools_on_repeated_images(seed):
    rng = np.random.default_rng(seed)
    dataset = random_set(rng, 12)
    found, weights = found_in(dataset, rng, 6), rng.integers(3, size=12)
    repeats = np.repeat(np.arange(12), weights)
    repeated = replace(dataset, records=[dataset.records[i] for i in repeats])
    expected = coco_scores(repeated, [found[i] for i in repeats], CLASSES, 100)
    for name, matches in match(dataset, found).items():
        precisions = 100 * matches.precisions(weights)
        assert precisions.mean() == pytest.approx(expected[f"AP-{name}"])
        assert precisions[0].mean() == pytest.approx(expected[f"AP50-{name}"])


def test_intervals_from_eight_images_cover_the_gain_on_many(tmp_path):
    rng = np.random.default_rng(0)
    whole = random_set(rng, 480)
    before, after = (found_in(whole, rng, error) for error in (6, 4))
    truth = np.diff([coco_scores(whole, found, CLASSES, 100)["AP"] for found in (before, after)])
    gains = []
    for part in (slice(start, start + 8) for start in range(0, 480, 8)):
        shots = replace(whole, records=whole.records[part])
        gains.append(compared(shots, before[part], after[part], tmp_path).gain("ours"))
    values, lows, highs = np.array(gains).T
    assert ((lows <= truth) & (truth <= highs)).mean() >= 0.85
    # No wider than the estimates' own spread asks for: Student's 95th percentile is 1.9.
    assert (highs - lows).mean() == pytest.approx(2 * 1.9 * values.std(), rel=0.4)


@pytest.mark.parametrize(
    ("errors", "groups", "kind"),
    [
        ((12, 1), None, "helped"),
        ((1, 12), None, "harmed"),
        ((4, 4), None, "unclear"),
        ((12, 1), [0] * 4 + [1] * 4, "too-few"),
        ((12, 1), [0] * 8, "too-few"),
    ],
)
def test_the_verdict(errors, groups, kind, tmp_path):
    dataset = random_set(np.random.default_rng(0), 8)
    found = (found_in(dataset, np.random.default_rng(1), error) for error in errors)
    assert judge(compared(dataset, *found, tmp_path, groups), "ours").kind == kind


def test_a_gain_that_source_images_show_too_is_not_put_down_to_the_shots(tmp_path):
    dataset = random_set(np.random.default_rng(0), 8)
    found = (found_in(dataset, np.random.default_rng(1), error) for error in (12, 1))
    low = (comparison := compared(dataset, *found, tmp_path)).gain("ours").low
    kinds = [judge(comparison, "ours", source_gain=gain).kind for gain in (-5, low - 1, low + 1)]
    assert kinds == ["helped", "helped", "unclear"]


def test_one_image_a_class_is_too_few(tmp_path):
    rng = np.random.default_rng(0)
    dataset = random_set(rng, 8, boxes=1)
    for index, record in enumerate(dataset.records):
        record["annotations"][0] |= {"category_id": min(index, 1), "iscrowd": int(index > 1)}
    found = (found_in(dataset, rng, error) for error in (30, 0))
    assert judge(compared(dataset, *found, tmp_path), "ours").kind == "too-few"


def test_the_threshold_lies_midway_between_the_wrong_boxes_and_the_right():
    dataset = random_set(np.random.default_rng(0), 5)
    found = found_in(dataset, np.random.default_rng(0), 0)
    for boxes in found:
        boxes.scores = torch.tensor([0.62] * 4 + [0.18] * 4)
    assert best_threshold(match(dataset, found).values()) == 0.4
    assert best_threshold(match(dataset, [boxes[:0] for boxes in found]).values()) is None


def test_near_copies_share_a_fold_and_other_frames_of_the_camera_do_not(scenes, tmp_path):
    dataset = load_dataset(scenes.source)
    first = dataset.records[0]
    image, width = Image.open(first["file_name"]), first["width"]

    def variant(name, picture, move):
        picture.save(file := tmp_path / f"{name}.jpg", quality=60)
        boxes = [box | {"bbox": move(*box["bbox"])} for box in first["annotations"]]
        return first | {"file_name": str(file), "annotations": boxes}

    panned = image.crop((8, 0, width, first["height"])).point(lambda value: 0.8 * value)
    copies = [
        variant("panned", panned, lambda a, b, c, d: [a - 8, b, c - 8, d]) | {"width": width - 8},
        variant("mirrored", image.transpose(0), lambda a, b, c, d: [width - c, b, width - a, d]),
        variant("other objects", image, lambda a, b, c, d: [a / 4, b / 4, c / 4, d / 4]),
    ]
    shots = replace(dataset, records=[*dataset.records[:12], *copies])
    assert near_copies(shots) == [*range(12), 0, 0, 12]
    folds = Folds.divide(shots, 4)
    assert folds.held_out_in[0] == folds.held_out_in[12] == folds.held_out_in[13]
    for fold, kept in enumerate(folds.training_shots()):
        held_out = [folds.held_out_in[shots.records.index(record)] for record in kept.records]
        assert fold not in held_out and len(held_out) == 15 - folds.held_out_in.count(fold)
    assert not Folds.divide(replace(shots, records=[first, copies[0]]), 4).training_shots()
