"""`fsda adapt` without a test set, and both reports in a real browser."""

import json
import shlex
import shutil

import pytest
import torch

from fsda_core.checkpoint import read_checkpoint
from fsda_core.data import load_dataset
from fsda_core.engine import Predictor
from fsda_core.engine.run_folder import trained_model
from fsda_core.evaluation import coco_scores
from fsda_core.inference import detect_records
from tests.helpers import QUICK_FACTORY, edited_labels, error_of, fsda, same_weights

MARKUP = "<img src=x onerror=alert(1)>"
BATCH = ["SOLVER.IMS_PER_BATCH", 4, "MODEL.DEVICE", "cpu"]


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def renamed(tmp_path_factory):
    """A class map, and the demo's detectors, in which the people have markup for a name."""
    folder = tmp_path_factory.mktemp("renamed") / "<b>$(x) '"
    folder.mkdir()
    (folder / "map.yaml").write_text(json.dumps({"person": MARKUP}))
    for name in ("demo-yolo", "demo-ssd"):
        content = torch.load(read_checkpoint(name).path) | {"classes": ["car", MARKUP, "sign"]}
        torch.save(content, folder / f"{name}.pth")
    return folder


@pytest.fixture(scope="module")
def estimated(scenes, renamed):
    sets = ("--source", scenes.source, "--shots", scenes.test, "--class-map", renamed / "map.yaml")
    command = ("adapt", *sets, "--source-model", renamed / "demo-yolo.pth", "--steps", 2, *BATCH)
    fsda(*command, "--folds", 2, "--out", renamed / "adapt")
    return renamed / "adapt", command


@pytest.fixture(scope="module")
def factory_run(scenes, renamed):
    fsda(
        *("factory", "run", "--detector", renamed / "demo-ssd.pth", "--labels", "twin"),
        *("--generator", "demo-generator", "--target", scenes.shots, "--test", scenes.test),
        *("--class-map", renamed / "map.yaml", "--out", renamed / "factory", *QUICK_FACTORY),
    )
    return renamed / "factory"


def test_each_shot_is_scored_by_the_model_that_has_not_seen_it(estimated, scenes, renamed):
    out, _ = estimated
    cfg = read_checkpoint(out / "model_final.pth").config(
        ["DATASETS.CLASS_MAP", str(renamed / "map.yaml")]
    )
    shots, found = load_dataset(scenes.test, cfg=cfg), {}
    for fold in out.glob("folds-2/*"):
        seen = [record["file_name"][-8:] for record in load_dataset(fold / "shots.json").records]
        unseen = [record for record in shots.records if record["file_name"][-8:] not in seen]
        detector = read_checkpoint(fold / "model_final.pth").build(cfg)
        for record, boxes in zip(unseen, detect_records(detector, unseen), strict=True):
            assert found.setdefault(record["file_name"], boxes) is boxes
    pooled = [found[record["file_name"]] for record in shots.records]
    results, verdict = read(out / "results.json"), read(out / "verdict.json")
    assert results["asyfod"] == coco_scores(shots, pooled, detector.classes, 100) | {
        "estimate": True
    }
    gain = verdict["estimate"]["gain"]
    assert gain["value"] == pytest.approx(results["asyfod"]["AP"] - results["source-only"]["AP"])
    assert gain["low"] < gain["value"] < gain["high"]
    # These shots are of the source's own domain.
    assert verdict["verdict"] != "helped" and verdict["source"]["before"] > 50


def test_predict_takes_the_recommended_threshold_and_a_resumed_run_keeps_it(
    estimated, scenes, tmp_path
):
    out, command = estimated
    threshold = read(out / "verdict.json")["threshold"]
    assert Predictor(trained_model(out)).threshold == threshold != 0.25
    copy = shutil.copytree(out, tmp_path / "copy")
    fsda(*command, "--test", scenes.shots, "--resume", "--out", copy)
    assert Predictor(trained_model(copy)).threshold == threshold
    assert "estimate" not in read(copy / "results.json")["asyfod"]
    assert {"test", "estimate"} <= read(copy / "verdict.json").keys()


def test_one_shot_is_too_few_and_wrong_folds_are_refused(estimated, scenes, tmp_path):
    def first_image(content):
        content["images"] = content["images"][:1]
        content["annotations"] = [box for box in content["annotations"] if box["image_id"] == 1]

    shot = edited_labels(scenes.test, tmp_path / "one.json", first_image)
    command = (*estimated[1], "--shots", shot, "--out", out := tmp_path / "out")
    assert "--folds must be 2 or more" in error_of(*command, "--folds", 1)
    assert "--compare needs" in error_of(*command, "--compare")
    fsda(*command)
    assert read(out / "verdict.json")["verdict"] == "too-few"
    assert not (out / "results.json").exists()
    assert Predictor(out / "model_final.pth").threshold == 0.25


@pytest.mark.parametrize("kind", ["adapt", "factory"])
def test_a_report_is_offline_fits_a_phone_and_shows_names_as_text(
    kind, browser, estimated, factory_run, tmp_path
):
    out = estimated[0] if kind == "adapt" else factory_run
    browser.get((out / "report.html").as_uri())
    run = browser.execute_script
    assert MARKUP in [cell.text for cell in browser.find_elements("tag name", "td")]
    assert run("return performance.getEntriesByType('resource').length") == 0
    assert run("return [...document.images].every(i => i.naturalWidth && /^data:/.test(i.src))")
    assert run("return document.images.length > 20 && !document.querySelector('b, script')")
    assert f"{read(out / 'results.json')['source-only']['AP']:.1f} (" in browser.page_source
    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    assert run("return document.documentElement.scrollWidth") <= 360
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})

    _, *words = shlex.split(browser.find_element("tag name", "pre").text)
    fsda(*words, "--out", tmp_path, *["--folds", 0] * (kind == "adapt"))
    assert same_weights(trained_model(tmp_path), trained_model(out))
