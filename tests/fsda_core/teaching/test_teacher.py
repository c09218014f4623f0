"""Unlabelled images: what the teacher makes of them, and what a run then learns."""

import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from detectron2.structures import Boxes, Instances
from PIL import Image

from asyfod import AsyFODTrainer, adapt
from asyfod.config import method_config_file
from fsda_core.checkpoint import load_config, load_detector
from fsda_core.data import Dataset, Domain, load_dataset
from fsda_core.data.batches import batch_counts
from fsda_core.data.streets import write_streets
from fsda_core.engine import RunData
from fsda_core.engine.run_folder import trained_model
from fsda_core.errors import UserError
from fsda_core.teaching import Labeller
from fsda_core.teaching.teacher import calibrate
from fsda_core.teaching.topic import on_topic
from tests.collages import drawn, samples
from tests.helpers import TINY_DINOV2_SIZE, error_of, fsda, same_weights, tiny_config

SURE, DOUBTFUL, FAINT = [8, 8, 28, 40], [36, 20, 60, 44], [2, 48, 14, 60]
QUICK = ["SOLVER.IMS_PER_BATCH", 4, "MODEL.DEVICE", "cpu", "SOLVER.PRECISION", "float32"]
TINY_TEACHER = [*TINY_DINOV2_SIZE, "TEACHER.SOURCE_STEPS", 1, "TEACHER.ADAPTATION_STEPS", 1]


class Fixed(Labeller):
    """Finds the same in every image. Each find is its corners, its score and its class."""

    def __init__(self, classes, *finds):
        self.classes, self.finds = classes, list(map(torch.tensor, zip(*finds, strict=True)))

    def find(self, images):
        boxes, scores, classes = self.finds
        for _ in images:
            yield Instances((64, 64), pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes)


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    return write_streets(tmp_path_factory.mktemp("unlabelled"), "more", 8, foggy=False, seed=9)


@pytest.fixture
def config(scenes, tmp_path):
    def build(images, out="run", *overrides):
        settings = [
            *("DATASETS.TRAIN", scenes.source, "DATASETS.SHOTS", scenes.shots),
            *("DATASETS.TEST", scenes.test, "DATASETS.UNLABELLED", images),
            *("MODEL.WEIGHTS", "demo-yolo", "OUTPUT_DIR", tmp_path / out, *QUICK, *overrides),
        ]
        return AsyFODTrainer.load_config(method_config_file("asyfod"), settings)

    return build


@pytest.fixture
def run(scenes, tmp_path, no_report):
    def adapted(out, *overrides, **options):
        options = {"source_model": "demo-yolo", "steps": 1, "folds": 0} | options
        adapt(
            scenes.source, scenes.shots, tmp_path / out, overrides=[*QUICK, *overrides], **options
        )
        return tmp_path / out

    return adapted


def test_sure_boxes_are_labels_and_doubtful_ones_are_open_after_augmentation(
    config, tmp_path, monkeypatch
):
    (folder := tmp_path / "images").mkdir()
    for index in range(4):
        objects = (SURE, 0, (255, 0, index)), (DOUBTFUL, 0, (0, 255, 0))
        drawn(folder / f"{index}.png", (64, 64), *objects)
    teacher = Fixed(["car"], (SURE, 0.9, 0), (DOUBTFUL, 0.3, 0), (FAINT, 0.1, 0))
    monkeypatch.setattr("fsda_core.teaching.teacher.fused_teacher", lambda _: teacher)
    plain = "INPUT.HSV_JITTER", (0, 0, 0), "INPUT.MIXUP_PROB", 0, "INPUT.CROSS_DOMAIN_PROB", 0
    plain += "TEACHER.DROP_OFF_TOPIC", False
    cfg = config(folder, "run", *plain, "TEACHER.SCORE_THRESH", 0.5, "SOLVER.MAX_ITER", 1)
    (trainer := AsyFODTrainer(cfg)).run()
    taught = [x for x in samples(trainer.batches, [0]) if x.domain == Domain.UNLABELLED]
    assert sum(len(x.boxes) for x in taught) and sum(len(x.ignored) for x in taught)
    for sample in taught:
        assert sample.ignored_classes.all()
        assert (sample.domains == Domain.TARGET).all() and sample.model_labelled.all()
        for channel, boxes in enumerate([sample.boxes, sample.ignored]):
            for x0, y0, x1, y1 in boxes.round().astype(int):
                assert (sample.image[y0 + 3 : y1 - 3, x0 + 3 : x1 - 3, channel] > 200).all()

    saved = load_dataset(file := tmp_path / "run/teacher_labels.json")
    assert "Model-labelled" in json.loads(file.read_text())["info"]["description"]
    boxes = [(box["bbox"], box["iscrowd"]) for box in saved.records[3]["annotations"]]
    assert boxes == [(SURE, 0), (DOUBTFUL, 1)]


def test_each_class_with_enough_boxes_gets_a_threshold_between_its_right_and_wrong_finds(tmp_path):
    record = drawn(tmp_path / "a.png", (64, 64), (SURE, 0, 255), (DOUBTFUL, 1, 255))
    finds = (SURE, 0.37, 2), (FAINT, 0.22, 2), (DOUBTFUL, 0.52, 1), (FAINT, 0.37, 1)
    teacher = Fixed(["other", "b", "a"], *finds)
    many, few = ([Dataset("", [record] * count, ["a", "b"], [1, 2])] for count in (10, 9))
    _, b, a = calibrate(teacher, many).tolist()
    assert 0.22 < a < 0.37 < b < 0.52
    assert len(set(calibrate(teacher, few).tolist())) == 1
    assert calibrate(teacher, []).tolist() == pytest.approx([0.4] * 3)


@pytest.mark.parametrize(
    ("method", "images_a_shot", "expected"),
    [("joint", 9, [3, 2, 11]), ("joint", 0.5, [10, 4, 2]), ("finetune", 9, [5, 11])],
)
def test_the_batch_keeps_its_size_and_few_images_get_few_places(method, images_a_shot, expected):
    cfg = tiny_config(method, "SOLVER.IMS_PER_BATCH", 16, "DATASETS.UNLABELLED", "images")
    assert list(batch_counts(cfg, images_a_shot).values()) == expected


def test_images_of_the_other_sets_and_near_copies_of_test_images_are_left_out(
    config, scenes, unlabelled, tmp_path, caplog
):
    for labels in (scenes.shots, scenes.test, unlabelled):
        shutil.copytree(labels.with_suffix(""), tmp_path / "all" / labels.stem)
    first, second, *_ = map(Image.open, sorted(scenes.test.with_suffix("").iterdir()))
    first.resize((2 * first.width, 2 * first.height)).save(tmp_path / "all/larger.jpg", quality=60)
    second.transpose(Image.FLIP_LEFT_RIGHT).save(tmp_path / "all/mirrored.png")
    (kept,) = RunData.load(config(tmp_path / "all")).unlabelled
    assert [record["file_name"].split("/")[-2] for record in kept.records] == ["more"] * 8
    assert "Leaving out 2 images" in caplog.text
    exempt = config(tmp_path / "all", "run", "TEACHER.DROP_NEAR_COPIES", False)
    assert len(RunData.load(exempt).unlabelled[0].records) == 10
    with pytest.raises(UserError, match="Every image in"):
        RunData.load(config(scenes.test))


def test_their_labels_have_no_say_and_a_resumed_run_ends_alike(config, unlabelled, tmp_path):
    steps = "SOLVER.MAX_ITER", 4, "SOLVER.CHECKPOINT_PERIOD", 2
    AsyFODTrainer(config(unlabelled, "labels", *steps)).run()
    cfg = config(unlabelled.with_suffix(""), "images", *steps)
    AsyFODTrainer(cfg).run()
    first, second = (tmp_path / name / "model_final.pth" for name in ("labels", "images"))
    assert same_weights(first, second) and (tmp_path / "images/model_0000001.pth").exists()
    second.unlink()
    second.with_name("last_checkpoint").write_text("model_0000001.pth")
    AsyFODTrainer(cfg, resume=True).run()
    assert same_weights(first, second)


def write_off_topic(folder):
    """Tiles of every colour, with a street's car pasted on them so that a detector is sure."""
    folder.mkdir()
    streets = load_dataset(write_streets(folder.parent, "cars", 8, foggy=False, seed=3))
    for index, record in enumerate(streets.records):
        tiles = np.random.default_rng(index).integers(256, size=(20, 20, 3), dtype=np.uint8)
        image = Image.fromarray(tiles).resize((160, 160), Image.NEAREST)
        box = tuple(map(round, record["annotations"][0]["bbox"]))
        image.paste(Image.open(record["file_name"]).crop(box), box)
        image.save(folder / f"{index}.png")


def write_blank(folder):
    folder.mkdir()
    for grey in range(0, 256, 32):
        Image.new("L", (160, 160), grey).save(folder / f"{grey}.png")


@pytest.mark.parametrize("kind", ["off topic", "blank", "three"])
def test_useless_images_leave_the_model_as_it_is_without_them(run, kind, unlabelled, tmp_path):
    folder = tmp_path / "images"
    if kind == "off topic":
        write_off_topic(folder)
    elif kind == "blank":
        write_blank(folder)
    else:
        shutil.copytree(
            unlabelled.with_suffix(""), folder, ignore=shutil.ignore_patterns("*[3-9].*")
        )
    # Three images are not even worth a teacher's training, which would need a download.
    out = run("with", unlabelled=folder, teacher="auto" if kind == "three" else "none")
    assert same_weights(out / "model_final.pth", run("without") / "model_final.pth")
    assert "The model stays as it was" in (out / "log.txt").read_text()
    assert not (out / "teacher").exists()


def test_a_single_run_trains_as_without_useless_images(config, tmp_path):
    write_blank(folder := tmp_path / "images")
    for name, images in (("with", folder), ("without", "")):
        AsyFODTrainer(config(images, name, "SOLVER.MAX_ITER", 2)).run()
    assert same_weights(*(tmp_path / name / "model_final.pth" for name in ("with", "without")))
    assert "2 steps of 3 source + 1 target images" in (tmp_path / "with/log.txt").read_text()


def test_streets_in_either_weather_are_on_topic(scenes, unlabelled, tmp_path):
    foggy = write_streets(tmp_path, "fog", 8, foggy=True, seed=4)
    images = [record for labels in (foggy, unlabelled) for record in load_dataset(labels).records]
    sets = [load_dataset(scenes.shots)], [load_dataset(scenes.source)]
    assert all(on_topic(load_detector("demo-yolo"), images, *sets))


def test_the_images_raise_ap_beyond_the_same_steps_without_them(scenes, tmp_path):
    test, more = (write_streets(tmp_path, f"fog{n}", n, foggy=True, seed=n) for n in (16, 24))

    def score(name, *settings):
        own = [
            *("DATASETS.TRAIN", scenes.source, "DATASETS.SHOTS", scenes.shots, *QUICK),
            *("DATASETS.TEST", test, "OUTPUT_DIR", tmp_path / name, *settings),
        ]
        return AsyFODTrainer(AsyFODTrainer.load_config(method_config_file("joint"), own)).run()

    # The teacher has had labelled fog, and the student's shots are clear streets.
    score(
        "teacher",
        "MODEL.WEIGHTS",
        "demo-ssd",
        "SOLVER.MAX_ITER",
        40,
        "DATALOADER.TARGET_SHARE",
        0.75,
    )
    student = "MODEL.WEIGHTS", "demo-ssd", "SOLVER.MAX_ITER", 25, "DATASETS.SHOTS", scenes.test
    teacher = "TEACHER.MODELS", tmp_path / "teacher/model_final.pth", "TEACHER.SCORE_THRESH", 0.3
    teacher += "TEACHER.DROP_OFF_TOPIC", False  # fog is like neither its shots nor its source
    without = score("without", *student)["fog16"]
    taught = score("with", *student, *teacher, "DATASETS.UNLABELLED", more)["fog16"]
    assert taught["AP50"] > without["AP50"] + 5


def test_adapt_keeps_the_teacher_its_labels_and_the_scores_before_and_after(
    scenes, unlabelled, tmp_path, monkeypatch
):
    monkeypatch.setattr("asyfod.views._MOST_IMAGES", 3)
    options = {"source_model": "demo-yolo", "steps": 1, "test": scenes.test, "folds": 2}
    options |= {"unlabelled": unlabelled, "overrides": [*QUICK, *TINY_TEACHER]}
    results = adapt(scenes.source, scenes.shots, out := tmp_path / "out", **options)
    assert list(results) == ["source-only", "asyfod, shots-only", "asyfod"]
    assert not same_weights(trained_model(out), out / "shots-only/model_final.pth")
    assert load_config(out / "model_final.pth").MODEL.META_ARCHITECTURE == "YOLOv5"
    assert load_config(out / "teacher/model_final.pth").MODEL.META_ARCHITECTURE == "DINOv2Detector"
    assert (out / "teacher_labels.jpg").exists()
    # A fold's teacher has not seen the shots that the fold is scored on.
    for folder, count in ((out, 4), (out / "folds-2/1", 2)):
        (teacher,) = yaml.safe_load((folder / "config.yaml").read_text())["TEACHER"]["MODELS"]
        assert teacher == str(folder / "teacher/model_final.pth")
        (shots,) = yaml.safe_load((folder / "teacher/config.yaml").read_text())["DATASETS"]["SHOTS"]
        assert len(load_dataset(shots).records) == count


def test_missing_weights_are_found_before_anything_trains(
    scenes, unlabelled, tmp_path, monkeypatch
):
    def offline(*_):
        raise OSError("no network")

    monkeypatch.setattr("fsda_core.modeling.dinov2.pretrained.hf_hub_download", offline)
    sets = "--source", scenes.source, "--shots", scenes.shots, "--out", tmp_path / "out"
    for flags in ((), ("--source-model", "demo-yolo", "--unlabelled", unlabelled)):
        message = error_of("adapt", *sets, *flags)
        assert "hf download facebook/dinov2-small" in message and "--teacher none" in message
        assert not list(tmp_path.rglob("*.pth"))


def test_a_run_of_the_mean_teacher_resumes_and_scores(run, unlabelled, scenes):
    options = {"unlabelled": unlabelled, "test": scenes.test}
    out = run("old", "TEACHER.STEPS_FACTOR", 1, "TEACHER.SHARE", 0.375, teacher="none", **options)
    (out / "teacher_labels.json").unlink()
    for file in out.rglob("config.yaml"):  # as version 0.1.0 wrote them
        content = yaml.safe_load(file.read_text())
        del content["TEACHER"], content["MODEL"]["DINOV2"], content["INPUT"]["TILES"]["PER_CLASS"]
        content["MEAN_TEACHER"] = {"SHARE": 0.375, "SCORE_THRESH": 0.6, "IGNORE_THRESH": 0.05}
        file.write_text(yaml.safe_dump(content))
    before = shutil.copy(out / "model_final.pth", out.parent)
    fsda("train", "--eval-only", "--config-file", out / "config.yaml")
    assert (out / "eval/test/scores.json").exists()
    for _ in range(2):
        run("old", resume=True, **options)
        assert same_weights(before, out / "model_final.pth") and not (out / "teacher").exists()
