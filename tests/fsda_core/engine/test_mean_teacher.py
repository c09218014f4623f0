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
from fsda_core.errors import UserError
from fsda_core.teaching import MeanTeacher
from tests.collages import batches_of, drawn, sampler_of, samples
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


def test_sure_boxes_are_labels_and_doubtful_ones_are_open_after_augmentation(tmp_path):
    def find(images):
        fields = {"scores": torch.tensor([0.9, 0.3]), "pred_classes": torch.tensor([1, 0])}
        boxes = Boxes(torch.tensor([SURE, DOUBTFUL]).float())
        return [Instances((64, 64), pred_boxes=boxes, **fields) for _ in images]

    detector = tiny_detector(["a", "b"])
    record = drawn(tmp_path / "a.png", (64, 64), (SURE, 0, (255, 0, 0)), (DOUBTFUL, 0, (0, 255, 0)))
    sampler = sampler_of({Domain.SOURCE: [record], Domain.UNLABELLED: [record]}, 64)
    cfg = tiny_config("joint", "INPUT.HSV_JITTER", (0, 0, 0), "INPUT.MIXUP_PROB", 0)
    counts, recipe = {Domain.SOURCE: 1, Domain.UNLABELLED: 5}, detector.recipe(cfg).augmentation
    teacher = MeanTeacher(cfg, detector)
    teacher.labeller.find = find
    first, *taught = samples(batches_of(sampler, recipe, counts, teacher=teacher))
    assert len(first.boxes) and not first.model_labelled.any() and not len(first.ignored)
    assert set(np.concatenate([sample.classes for sample in taught])) == {1}
    assert sum(len(sample.ignored) for sample in taught) > 4
    for sample in taught:
        assert sample.ignored_classes.all()
        assert (sample.domains == Domain.TARGET).all() and sample.model_labelled.all()
        for channel, boxes in enumerate([sample.boxes, sample.ignored]):
            for x0, y0, x1, y1 in boxes.round().astype(int):
                assert (sample.image[y0 + 1 : y1 - 1, x0 + 1 : x1 - 1, channel] > 200).all()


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
    batches = trainer.batches.stream(range(2))

    def found():
        return next(batches).targets.model_labelled.sum()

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
