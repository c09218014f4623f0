import json
import shutil

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances

from asyfod import AsyFODTrainer, adapt
from fsda_core.data import Domain
from fsda_core.data.batches import batch_counts
from fsda_core.data.streets import write_streets
from fsda_core.engine import RunData
from fsda_core.engine.mean_teacher import MeanTeacher
from fsda_core.errors import UserError
from tests.helpers import TINY_BATCH, same_weights, tiny_config, tiny_detector

SURE, DOUBTFUL = [8, 8, 28, 40], [36, 20, 60, 44]


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    return write_streets(tmp_path_factory.mktemp("unlabelled"), "more", 6, foggy=True, seed=9)


@pytest.fixture
def config(scenes, source_run, tmp_path):
    def build(images, out="run", *overrides):
        return tiny_config(
            "asyfod",
            *("DATASETS.TRAIN", scenes.source, "DATASETS.SHOTS", scenes.shots),
            *("DATASETS.TEST", scenes.test, "DATASETS.UNLABELLED", images),
            *("MODEL.WEIGHTS", source_run.model, "OUTPUT_DIR", tmp_path / out, *overrides),
        )

    return build


def test_sure_boxes_are_labels_and_doubtful_ones_are_open_after_augmentation():
    def find(_):
        fields = {"scores": torch.tensor([0.9, 0.3]), "pred_classes": torch.tensor([1, 0])}
        boxes = Boxes(torch.tensor([SURE, DOUBTFUL]).float())
        return [{"instances": Instances((64, 64), pred_boxes=boxes, **fields)}]

    detector = tiny_detector(["a", "b"])
    detector.forward = find
    pixels = torch.zeros(3, 64, 64, dtype=torch.uint8)
    for channel, (x0, y0, x1, y1) in enumerate([SURE, DOUBTFUL]):
        pixels[channel, y0:y1, x0:x1] = 255
    cfg = tiny_config("joint", "INPUT.HSV_JITTER", (0, 0, 0), "INPUT.MIXUP_PROB", 0)
    labelled = {"domain": Domain.SOURCE}
    batch = [labelled, *[{"image": pixels, "domain": Domain.UNLABELLED}] * 5]
    first, *taught = MeanTeacher(cfg, detector)(batch, step=0)
    assert first is labelled and len(taught) == 5
    for inputs in taught:
        labels, (areas, classes) = inputs["instances"], inputs["unlabelled"]
        assert set(labels.gt_classes.tolist()) == {1} and classes.tolist() == [0, 1]
        assert (labels.gt_domain == Domain.TARGET).all()
        for channel, boxes in enumerate([labels.gt_boxes.tensor, areas]):
            for x, y in Boxes(boxes).get_centers().long().tolist():
                assert not 0 <= min(x, y) <= max(x, y) < 64 or inputs["image"][channel, y, x] > 200


@pytest.mark.parametrize(
    ("method", "expected"), [("joint", [6, 4, 6]), ("finetune", [10, 6]), ("source-only", [16])]
)
def test_the_batch_keeps_its_size(method, expected):
    cfg = tiny_config(method, "SOLVER.IMS_PER_BATCH", 16, "DATASETS.UNLABELLED", "images")
    assert list(batch_counts(cfg).values()) == expected


def test_images_of_the_other_sets_are_left_out(config, scenes, unlabelled, tmp_path):
    for labels in (scenes.shots, scenes.test, unlabelled):
        shutil.copytree(labels.with_suffix(""), tmp_path / "all" / labels.stem)
    (kept,) = RunData.load(config(tmp_path / "all")).unlabelled
    assert [record["file_name"].split("/")[-2] for record in kept.records] == ["more"] * 6
    with pytest.raises(UserError, match="Every image in"):
        RunData.load(config(scenes.test))


def test_their_labels_have_no_say_and_a_resumed_run_ends_alike(config, unlabelled, tmp_path):
    steps = ("SOLVER.MAX_ITER", 4, "SOLVER.CHECKPOINT_PERIOD", 2, "MEAN_TEACHER.SCORE_THRESH", 0.05)
    AsyFODTrainer(config(unlabelled, "labels", *steps)).run()
    cfg = config(unlabelled.with_suffix(""), "images", *steps)
    AsyFODTrainer(cfg).run()
    first, second = (tmp_path / name / "model_final.pth" for name in ("labels", "images"))
    assert same_weights(first, second)
    second.unlink()
    second.with_name("last_checkpoint").write_text("model_0000001.pth")
    AsyFODTrainer(cfg, resume=True).run()
    assert same_weights(first, second)


def test_the_teacher_follows_the_student(config, unlabelled):
    trainer = AsyFODTrainer(config(unlabelled, "run", "MEAN_TEACHER.SCORE_THRESH", 0.05))
    batches = trainer.stream_batches()

    def found():
        return sum(len(x["instances"]) for x in next(batches) if x["domain"] == Domain.UNLABELLED)

    assert found() > 0
    for layer in trainer.step.average.model.head.predictors:
        layer.bias.fill_(-100)
    assert found() == 0


def test_adapt_scores_the_model_before_and_after_them(scenes, source_run, unlabelled, tmp_path):
    options = {"source_model": source_run.model, "steps": 2, "overrides": TINY_BATCH}
    sets = scenes.source, scenes.shots
    adapt(*sets, tmp_path / "without", folds=0, **options)
    adapt(*sets, out := tmp_path / "with", test=scenes.test, unlabelled=unlabelled, **options)
    results = json.loads((out / "results.json").read_text())
    assert list(results) == ["source-only", "asyfod, shots-only", "asyfod"]
    assert np.isfinite(results["asyfod"]["AP"])
    assert same_weights(tmp_path / "without/model_final.pth", out / "shots-only/model_final.pth")
    assert not same_weights(out / "model_final.pth", out / "shots-only/model_final.pth")
