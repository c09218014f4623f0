"""The commands, as a user types them."""

import json
import shutil
import subprocess
import sys

import cv2
import pytest
import torch
import yaml
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from asyfod import add_asyfod_config
from asyfod.config import method_config_file
from fsda_core.checkpoint import load_detector
from fsda_core.config import flatten
from tests.helpers import (
    ROOT,
    TINY_BATCH,
    TINY_MODEL,
    edited_labels,
    error_of,
    foreign_module,
    fsda,
    same_weights,
    save_foreign,
    shared,
)


def new_process(script, *arguments):
    command = [sys.executable, ROOT / "tools" / script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def data(scenes):
    return ["--source", scenes.source, "--shots", scenes.shots, "--test", scenes.test]


@pytest.fixture(scope="module")
def compared(data, source_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("compared")
    command = ["adapt", *data, "--weights", source_run.model, "--compare", "--out", out]
    command += ["--source-steps", 3, "--steps", 3, "--seed", 5, *TINY_BATCH]
    fsda(*command)
    return out, command


def test_adapt_compares_methods_that_differ_only_in_their_own_keys(compared):
    out, _ = compared
    results = read(out / "results.json")
    assert list(results) == ["start", "source-only", "asyfod", "finetune", "joint", "acrofod"]
    assert all(0 < scores["AP"] < scores["AP50"] <= 100 for scores in results.values())
    assert Image.open(out / "before_after.jpg").width > 1000

    folders = {name: out / "baselines" / name for name in ("joint", "finetune", "acrofod")}
    configs = {
        name: flatten(yaml.safe_load((folder / "config.yaml").read_text()))
        for name, folder in (folders | {"asyfod": out}).items()
    }
    differing = {key for c in configs.values() for key in c if c[key] != configs["joint"][key]}
    assert differing == {
        "ASYFOD.ENABLED",
        "ASYFOD.IN_FEATURE",
        "ASYFOD.DIVISION.PER_CLASS",
        "ASYFOD.ALIGNMENT.ALPHA",
        "ASYFOD.HALF_WEIGHT_BOXES",
        "ACROFOD.FILTER_ENABLED",
        "DATALOADER.DOMAINS",
        "OUTPUT_DIR",
        "RUN.INPUT_DIGEST",
        "RUN.IMAGE_DIGEST",
    }
    for folder in (out / "source", *folders.values()):
        assert not same_weights(out / "model_final.pth", folder / "model_final.pth")


def test_adapt_again_is_refused_and_resume_repeats_nothing(compared, capsys):
    out, command = compared
    results = read(out / "results.json")
    assert "--resume" in error_of(*command)
    assert "MAX_ITER was 3, is 4" in error_of(*command, "--resume", "--steps", 4)
    assert read(out / "results.json") == results
    capsys.readouterr()
    fsda(*(word for word in command if word != "--compare"), "--resume")
    assert capsys.readouterr().out.count("is already trained") == 6
    assert read(out / "results.json") == results


def test_a_saved_model_scores_the_same_in_a_new_process(compared):
    out, _ = compared
    record = {
        name: (out / name).read_bytes() for name in ("config.yaml", "metrics.json", "log.txt")
    }
    done = new_process("train_net.py", "--config-file", out / "config.yaml", "--eval-only")
    assert done.returncode == 0, done.stderr
    assert read(out / "eval" / "test" / "scores.json") == read(out / "results.json")["asyfod"]
    assert record == {name: (out / name).read_bytes() for name in record}


def test_a_runs_config_serves_default_predictor(compared, scenes):
    out, _ = compared
    cfg = get_cfg()
    add_asyfod_config(cfg)
    cfg.merge_from_file(out / "config.yaml")
    cfg.MODEL.WEIGHTS = str(out / "model_final.pth")
    found = DefaultPredictor(cfg)(cv2.imread(scenes.test.with_suffix("") / "0000.jpg"))["instances"]
    best = read(out / "inference" / "test" / "coco_instances_results.json")[0]
    assert found.scores[0].item() == pytest.approx(best["score"], abs=1e-4)


def test_test_labels_have_no_say_in_the_model(compared, tmp_path):
    out, command = compared
    untested = [x for x in command if x not in ("--test", command[6], "--compare", "--out", out)]
    fsda(*untested, "--folds", 0, "--out", tmp_path)
    assert same_weights(out / "model_final.pth", tmp_path / "model_final.pth")


def test_a_yolov5_source_model_keeps_its_anchors_and_classes(data, scenes, tmp_path):
    model = shared("fixtures/yolov5/tiny_v5_0.pt")

    def rename(content):
        content["categories"][0]["name"] = "class3"

    source, shots = (
        edited_labels(f, tmp_path / f.name, rename) for f in (scenes.source, scenes.shots)
    )
    out = tmp_path / "out"
    fsda(
        "adapt",
        "--source",
        source,
        "--shots",
        shots,
        "--source-model",
        model,
        "--out",
        out,
        "--steps",
        2,
        *TINY_BATCH,
    )
    original, adapted = load_detector(model), load_detector(out / "model_final.pth")
    kept = load_detector(out / "source" / "model_final.pth")
    torch.testing.assert_close(kept.state_dict(), original.state_dict())
    assert adapted.classes == [*original.classes, "person", "sign"]
    assert torch.equal(adapted.head.anchors, original.head.anchors)
    unrenamed = ["adapt", *data, "--source-model", model, "--out", tmp_path / "other"]
    assert "no class in common with the source model" in error_of(*unrenamed)


def rename_all(content):
    for category in content["categories"]:
        category["name"] = f"other {category['id']}"


@pytest.mark.parametrize(
    ("flag", "edit", "message"),
    [
        ("--shots", rename_all, "no class in common with the source"),
        ("--test", rename_all, "no class in common with the detector"),
        ("--shots", lambda c: c["annotations"].clear(), "no boxes"),
        ("--source", lambda c: c["annotations"].clear(), "no boxes"),
        ("--test", lambda c: c["images"].clear(), "is empty"),
        ("--source", lambda c: c["images"][3].update(file_name="gone.jpg"), "gone.jpg"),
    ],
)
def test_bad_data_stops_adapt_before_it_writes(data, tmp_path, flag, edit, message):
    labels = edited_labels(data[data.index(flag) + 1], tmp_path / "labels.json", edit)
    error = error_of("adapt", *data, flag, labels, "--out", tmp_path / "out", *TINY_MODEL)
    assert message in error
    assert "labels.json" in error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shots", "gone.json"], "'gone.json' is neither a file"),
        (["--weights", "gone.pt"], "gone.pt does not exist"),
        (["--weights", __file__], "not a checkpoint that"),
        (["--weights", "a.pt", "--source-model", "b.pt"], "skips source training"),
        (["--method", "best"], "Choose one of asyfod"),
        (["--steps", "-1"], "SOLVER.MAX_ITER must be at least 0"),
        (["ASYFOD.DIVISION.ESTIMATOR", "svm"], "one of 'l2', 'kmeans', 'gmm'"),
        (["SOLVER.IMS_PER_BATCH", "1"], "at least 2"),
    ],
)
def test_bad_arguments_stop_adapt_before_it_writes(data, tmp_path, arguments, message):
    assert message in error_of("adapt", *data, "--out", tmp_path / "out", *arguments)
    assert not (tmp_path / "out").exists()


def test_a_test_set_that_was_trained_on_is_refused(data, scenes, tmp_path):
    assert "shares 4 images" in error_of("adapt", *data, "--test", scenes.shots, "--out", tmp_path)


def test_shots_are_not_read_from_the_sources_images(data, scenes, tmp_path):
    shots = edited_labels(scenes.source, tmp_path / "shots.json", lambda content: None)
    assert "shares 24 images" in error_of("adapt", *data, "--shots", shots, "--out", tmp_path)


def test_a_damaged_image_leaves_no_output_behind(source_run, scenes, tmp_path):
    folder = shutil.copytree(scenes.test.parent, tmp_path / "data")
    damaged = folder / "test" / "0004.jpg"
    damaged.write_bytes(damaged.read_bytes()[:2000])
    sets = ["--source", scenes.source, "--shots", scenes.shots, "--test", folder / "test.json"]
    for command in (["adapt", *sets], ["predict", source_run.model, folder / "test"]):
        assert f"Cannot read the image {damaged}" in error_of(*command, "--out", tmp_path / "out")
        assert not (tmp_path / "out").exists()


def test_resume_spares_a_folder_that_is_no_run(data, tmp_path):
    (tmp_path / "results.json").write_text("mine")
    assert "not a run" in error_of("adapt", *data, "--resume", "--out", tmp_path)


def test_the_source_stage_is_kept_when_only_the_adaptation_changes(
    scenes, source_run, tmp_path, capsys
):
    command = [
        "adapt",
        "--source",
        scenes.source,
        "--shots",
        scenes.test.with_suffix(""),
        "--resume",
    ]
    command += ["--weights", source_run.model, "--source-steps", 1, "--steps", 1, "--out", tmp_path]
    threshold = "DATASETS.PSEUDO_LABELS.SCORE_THRESH"
    assert f"lower {threshold}" in error_of(*command, *TINY_BATCH, threshold, 0.999)
    fsda(*command, *TINY_BATCH, threshold, 0.02, "ASYFOD.MASKING", "none")
    assert capsys.readouterr().out.count("is already trained") == 2  # with the start
    assert (tmp_path / "model_final.pth").exists()


def test_eval_only_follows_a_moved_run_and_never_scores_its_start(compared, tmp_path):
    moved = shutil.copytree(compared[0] / "baselines" / "joint", tmp_path / "moved")
    command = ["train", "--eval-only", "--config-file", moved / "config.yaml"]
    fsda(*command)
    assert read(moved / "eval/test/scores.json") == read(compared[0] / "results.json")["joint"]
    for name in ("model_final.pth", "last_checkpoint"):
        (moved / name).unlink()
    assert "no model yet" in error_of(*command)


def test_yolov8_is_refused_with_the_command_to_run_instead(tmp_path):
    block = foreign_module("ultralytics.nn.modules.block.C2f")
    model = foreign_module("ultralytics.nn.tasks.DetectionModel", [("model", block)])
    path = save_foreign({"model": model}, tmp_path / "best.pt")
    done = new_process(
        "adapt.py",
        "--source",
        "my set.json",
        f"--source-model={path}",
        "--shots",
        "b.json",
        "--out",
        "o",
    )
    assert done.returncode == 1
    assert done.stderr.startswith(f"error: {path} is a YOLOv8 model.")
    assert done.stderr.endswith("  fsda adapt --source 'my set.json' --shots b.json --out o\n")


def test_train_runs_a_shipped_config_from_scratch(scenes, tmp_path):
    fsda(
        "train",
        "--config-file",
        method_config_file("source-only"),
        *TINY_MODEL,
        *TINY_BATCH,
        "DATASETS.TRAIN",
        scenes.source,
        "DATASETS.TEST",
        scenes.test,
        "OUTPUT_DIR",
        tmp_path,
        "SOLVER.MAX_ITER",
        40,
        "TEST.EVAL_PERIOD",
        20,
    )
    lines = map(json.loads, (tmp_path / "metrics.json").read_text().splitlines())
    assert [line["iteration"] for line in lines if "bbox/AP" in line] == [19, 39]


def test_eval_only_needs_weights(scenes):
    assert "MODEL.WEIGHTS" in error_of("train", "--eval-only", "DATASETS.TEST", scenes.test)


def test_predict_draws_every_image_of_a_folder_and_spares_earlier_output(
    source_run, scenes, tmp_path
):
    images = tmp_path / "images"
    (images / "sub").mkdir(parents=True)
    scene = scenes.test.with_suffix("") / "0000.jpg"
    for name in ("a.jpg", "sub/a.jpg"):
        shutil.copy(scene, images / name)
    Image.open(scene).resize((900, 3)).save(images / "a.png")
    command = ["predict", source_run.model, images, "--out", tmp_path / "out", "--threshold", 0.01]
    fsda(*command)

    pictures = tmp_path / "out" / "pictures"
    names = {str(path.relative_to(pictures)) for path in pictures.rglob("*.jpg")}
    assert names == {"a.jpg", "a.png.jpg", "sub/a.jpg"}
    assert cv2.absdiff(cv2.imread(pictures / "a.jpg"), cv2.imread(scene)).max() > 100
    ours = [r for r in read(tmp_path / "out" / "predictions.json") if r["image_id"] == 1]
    scored = read(source_run.folder / "inference" / "test" / "coco_instances_results.json")
    assert (ours[0]["bbox"], ours[0]["score"]) == (scored[0]["bbox"], scored[0]["score"])
    assert min(r["score"] for r in ours) > 0.01
    assert "already holds" in error_of(*command)


def test_yolov5n_scores_as_published_through_both_commands(tmp_path):
    model = shared("fixtures/yolov5/yolov5n.pt")
    labels = shared("data/coco_sample/annotations/instances_val2017.json")
    fsda("predict", model, labels, "--out", tmp_path, "--threshold", 0.001, "--size", 640)
    truth = COCO(labels)
    evaluation = COCOeval(truth, truth.loadRes(str(tmp_path / "predictions.json")), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert 100 * evaluation.stats[1] == pytest.approx(55.1, abs=1)

    fsda(
        "train",
        "--eval-only",
        "MODEL.WEIGHTS",
        model,
        "DATASETS.TEST",
        labels,
        "OUTPUT_DIR",
        tmp_path,
    )
    assert read(tmp_path / "eval/instances_val2017/scores.json")["AP50"] == pytest.approx(
        55.1, abs=1
    )


def test_make_says_how_to_get_a_package_manager():
    command = ["make", "--always-make", "env", "CONDA="]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode != 0
    assert "micromamba-installation" in done.stdout
