"""What `fsda adapt` and `fsda factory run` leave to deploy, and what a repeated command keeps."""

import json
import shutil

import pytest
from PIL import Image

from fsda_core.checkpoint import load_detector, read_checkpoint, store_threshold
from fsda_core.model_zoo import get_checkpoint_file
from fsda_core.report import Section
from tests.helpers import QUICK_FACTORY, edited_labels, error_of, fsda, same_weights

BATCH = ["SOLVER.IMS_PER_BATCH", 4, "MODEL.DEVICE", "cpu"]
RUIN = ["SOLVER.BASE_LR", 0.05, "SOLVER.WARMUP_ITERS", 0]
VOTING = ["MODEL.YOLO.BOX_VOTING", True]  # which every row of `fsda adapt` has
TRADE = {"car": "person", "person": "car"}


@pytest.fixture(scope="module", autouse=True)
def no_charts():
    """They are most of a tiny run's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("asyfod.adaptation.instance_sections", lambda *_: [])
        patch.setattr("fsda_core.report.sections.curve_section", lambda *_: Section("", []))
        patch.setattr("fsda_core.report.sections.loss_section", lambda *_: Section("", []))
        patch.setattr("fsda_core.report.sections._EXAMPLES", 1)
        patch.setattr("fsda_core.evidence.comparison._RESAMPLES", 20)
        patch.setattr("sffsda.labelling.drafts._FEWEST_CANDIDATES", 1)
        patch.setattr("fsda_core.adaptation.findings._SOURCE_IMAGES", 3)
        yield


def read(path):
    return json.loads(path.read_text())


def scores_of(model, test, folder, *overrides):
    settings = ["MODEL.WEIGHTS", model, "DATASETS.TEST", test, "OUTPUT_DIR", folder]
    fsda("train", "--eval-only", *settings, *overrides)
    return read(folder / "eval" / test.stem / "scores.json")


def adapt(scenes, *flags):
    return ["adapt", "--source", scenes.source, "--shots", scenes.shots, *flags, *BATCH]


@pytest.fixture(scope="module")
def commands(scenes, tmp_path_factory):
    """Each ruins a detector that has a threshold of its own, and trades two of its classes."""
    folder = tmp_path_factory.mktemp("harmed")
    for name in ("demo-yolo", "demo-ssd"):
        shutil.copy(get_checkpoint_file(name), folder / f"{name}.pth")
        store_threshold(folder / f"{name}.pth", 0.4)
    (folder / "map.yaml").write_text(json.dumps(TRADE))
    factory = ["factory", "run", "--detector", folder / "demo-ssd.pth", "--labels", "twin"]
    factory += ["--generator", "demo-generator", *QUICK_FACTORY, "SFFSDA.GUARD.ENABLED", False]
    factory += ["SFFSDA.HEAD.STEPS", 30, "SFFSDA.HEAD.WIDTH", 8, "SFFSDA.SYNTHESIS.COUNT", 4]
    factory += ["SFFSDA.SYNTHESIS.SCORE_THRESH", 0.05]
    lines = {
        "adapt": adapt(scenes, "--source-model", folder / "demo-yolo.pth", "--steps", 2),
        "factory": factory,
    }
    for kind, line in lines.items():
        line += [*RUIN, "--class-map", folder / "map.yaml"]
        fsda(*line, "--test", scenes.test, "--out", folder / kind)
    return folder, lines


@pytest.fixture(params=[("adapt", "asyfod", "demo-yolo"), ("factory", "factory", "demo-ssd")])
def harmed(request, commands, tmp_path):
    (kind, method, source), (folder, lines) = request.param, commands
    out = shutil.copytree(folder / kind, tmp_path / "run")
    return out, [*lines[kind], "--out", out, "--resume"], method, source


def test_harm_leaves_the_source_detector_and_scores_the_adapted_one(harmed, scenes, tmp_path):
    out, command, method, source = harmed
    results, mapped = read(out / "results.json"), ["DATASETS.CLASS_MAP", command[-4]]
    assert read(out / "verdict.json")["verdict"] == "harmed"
    assert results[method]["AP"] < results["source-only"]["AP"] - 10
    for row, name in (("source-only", "model_final.pth"), (method, "model_rejected.pth")):
        scores = scores_of(out / name, scenes.test, tmp_path, *mapped)
        assert scores == pytest.approx(results[row], abs=0.01)
    assert read_checkpoint(out / "model_final.pth").threshold == 0.4
    assert "model_rejected.pth" in (out / "report.html").read_text()

    # The class map has renamed the source detector, once.
    assert load_detector(out / "model_final.pth").classes == ["person", "car", "sign"]
    assert load_detector(out / "model_rejected.pth").classes == ["person", "car", "sign"]
    unmapped = scores_of(source, scenes.test, tmp_path, *VOTING)
    assert results["source-only"]["AP-person"] == pytest.approx(unmapped["AP-car"], abs=1)


def test_a_harmed_run_stays_so_until_a_test_set_overrules_it(harmed, scenes, tmp_path, capsys):
    out, command, _, _ = harmed
    first = shutil.copytree(out, tmp_path / "first")
    untested = ["--folds", 0] * (command[0] == "adapt")
    for flags in (["--test", scenes.test], untested):
        fsda(*command, *flags)
        *_, model_line, _ = (output := capsys.readouterr().out).splitlines()
        assert "did harm" in output and model_line.endswith("model_final.pth")
        assert read(out / "verdict.json")["verdict"] == "harmed"
        for name in ("model_final.pth", "model_rejected.pth"):
            assert same_weights(out / name, first / name)
        if flags == untested:
            assert not (out / "results.json").exists()
        else:
            assert read(out / "results.json") == read(first / "results.json")

    def two_images(content):
        content["images"] = content["images"][:2]
        content["annotations"] = [box for box in content["annotations"] if box["image_id"] < 3]

    fsda(*command, "--test", edited_labels(scenes.test, tmp_path / "two.json", two_images))
    assert read(out / "verdict.json")["verdict"] == "too-few"
    assert same_weights(out / "model_final.pth", first / "model_rejected.pth")
    assert not (out / "model_rejected.pth").exists()


def test_the_baseline_never_passes_for_the_trained_model(commands, scenes, tmp_path):
    folder, lines = commands
    out = shutil.copytree(folder / "adapt", tmp_path / "run")
    fsda("train", "--eval-only", "--config-file", out / "config.yaml")
    assert read(out / "eval/test/scores.json") == read(out / "results.json")["asyfod"]
    (out / "model_rejected.pth").unlink()
    assert "model_rejected.pth, which is gone" in error_of(
        *lines["adapt"], "--resume", "--out", out
    )


@pytest.mark.parametrize("flags", [["--test"], ["--folds", 2, "--shots"]], ids=["test", "folds"])
def test_a_gain_over_a_spoilt_source_detector_is_judged_against_the_start(flags, scenes, tmp_path):
    (tmp_path / "map.yaml").write_text("person: pedestrian")
    start = ["--weights", "demo-yolo", "--source-steps", 2, "--class-map", tmp_path / "map.yaml"]
    fsda(*adapt(scenes, *start, "--steps", 0, *flags, scenes.test), *RUIN, "--out", tmp_path)
    results, verdict = read(tmp_path / "results.json"), read(tmp_path / "verdict.json")
    assert list(results) == ["start", "source-only", "asyfod"]
    untouched = scores_of("demo-yolo", scenes.test, tmp_path, *VOTING)
    assert results["start"]["AP-pedestrian"] == pytest.approx(untouched["AP-person"], abs=1)
    measured = verdict.get("test") or verdict["estimate"]
    assert (verdict["verdict"], measured["baseline"]) == ("harmed", "start")
    gain = results["asyfod"]["AP"] - results["start"]["AP"]
    assert measured["gain"]["value"] == pytest.approx(gain, abs=0.01)
    assert same_weights(tmp_path / "model_final.pth", tmp_path / "start/model_final.pth")
    kept, own = (load_detector(m).state_dict() for m in (tmp_path / "model_final.pth", "demo-yolo"))
    assert all(kept[key].equal(own[key]) for key in own)


def test_a_start_that_lacks_a_class_has_no_row(scenes, tmp_path):
    def rename(content):
        content["categories"][0]["name"] = "bus"

    sets = {name: edited_labels(f, tmp_path / f.name, rename) for name, f in vars(scenes).items()}
    flags = [word for name, file in sets.items() for word in (f"--{name}", file)]
    start = ["--weights", "demo-yolo", "--source-steps", 0, "--method", "source-only"]
    fsda("adapt", *flags, *start, *BATCH, "--out", tmp_path / "out")
    assert list(read(tmp_path / "out/results.json")) == ["source-only"]


def test_merged_and_dropped_classes_keep_the_baselines_boxes(scenes, tmp_path):
    (file := tmp_path / "map.yaml").write_text("car: thing\nperson: thing\nsign: null")
    scores = scores_of("demo-yolo", scenes.test, tmp_path, "DATASETS.CLASS_MAP", file)
    apart = scores_of("demo-yolo", scenes.test, tmp_path)
    assert scores["AP-thing"] > min(apart["AP-car"], apart["AP-person"]) - 3
    assert "AP-sign" not in scores


def test_a_second_test_set_is_not_left_out_unsaid(scenes, tmp_path):
    sets = ["DATASETS.TEST", repr([str(scenes.test), "demo_test"])]
    assert "must be one set" in error_of(*adapt(scenes, "--out", tmp_path), *sets)


def test_finetune_renames_the_generated_set_with_the_detector(scenes, tmp_path):
    (file := tmp_path / "map.yaml").write_text("person: pedestrian")
    flags = ["--detector", "demo-ssd", "--backgrounds", scenes.test, "--class-map", file]
    fsda("factory", "finetune", scenes.shots, *flags, "--out", tmp_path, *QUICK_FACTORY)
    assert load_detector(tmp_path / "model_final.pth").classes == ["car", "pedestrian", "sign"]


def test_a_resumed_run_keeps_its_estimate_and_its_threshold(scenes, tmp_path, monkeypatch):
    start = ["--source-model", "demo-yolo", "--steps", 0, "--shots", scenes.test]
    fsda(*(command := adapt(scenes, *start, "--resume", "--out", tmp_path)), "--folds", 2)
    files = {name: read(tmp_path / name) for name in ("results.json", "verdict.json")}
    assert (threshold := files["verdict.json"]["threshold"]) != 0.25

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("fsda_core.evidence.Comparison.__init__", interrupt)
        fsda(*command)
    assert read_checkpoint(tmp_path / "model_final.pth").threshold == threshold
    fsda(*command, "--folds", 0)
    assert files == {name: read(tmp_path / name) for name in files}
    shutil.rmtree(tmp_path / "folds-2" / "2")
    fsda(*command, "--folds", 0)
    assert not (tmp_path / "results.json").exists() and not (tmp_path / "folds-2/2").exists()
    assert read_checkpoint(tmp_path / "model_final.pth").threshold == threshold


@pytest.mark.usefixtures("no_report")
def test_source_images_count_by_their_content(scenes, tmp_path):
    data = shutil.copytree(scenes.source.parent, tmp_path / "data")
    start = ["--weights", "demo-yolo", "--source-steps", 1, "--steps", 0, "--folds", 0]
    fsda(*(command := adapt(scenes, *start, "--resume", "--out", tmp_path / "out")))
    fsda(*command, "--source", data / "source.json")
    Image.open(file := data / "source/0007.jpg").point(lambda value: 255 - value).save(file)
    assert "images have changed" in error_of(*command, "--source", data / "source.json")
