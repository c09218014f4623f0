import json
import shutil
from dataclasses import replace

import pytest
from fsda_tools import cli

from fsda_core.checkpoint import load_detector
from fsda_core.data import load_dataset
from sffsda import LabelSet, load_gan
from sffsda.stylegan2 import save_gan
from tests.helpers import QUICK_FACTORY, fsda, same_weights
from tests.labelling_helpers import instead_of_a_person

GENERATOR = ("--generator", "demo-generator")


def factory(*arguments, overrides=()):
    fsda("factory", *arguments, *QUICK_FACTORY, *overrides)


def run_arguments(scenes):
    sets = ("--target", scenes.shots.with_suffix(""), "--test", scenes.test)
    return ("run", "--detector", "demo-ssd", *GENERATOR, *sets, "--labels", "twin")


def stamps(folder):
    files = [*folder.glob("*/stage.json"), *folder.glob("scores/*/stage.json")]
    return {str(file.parent.relative_to(folder)): file.stat().st_mtime_ns for file in files}


@pytest.fixture(scope="module")
def finished(scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("factory")
    factory(
        *run_arguments(scenes), "--compare", "--out", out, overrides=["SFFSDA.LABELS.COUNT", 10]
    )
    return out


def test_a_run_leaves_the_model_and_the_scores_that_eval_only_gives(finished, scenes, tmp_path):
    results = json.loads((finished / "results.json").read_text())
    baselines = ["few-shot", "pseudo-labels", "batch-norm", "self-training"]
    assert list(results) == ["source-only", "factory", *baselines]
    for method, model in (("source-only", "demo-ssd"), ("factory", finished / "model_final.pth")):
        options = ["MODEL.WEIGHTS", model, "DATASETS.TEST", scenes.test, "OUTPUT_DIR", tmp_path]
        cli.main(["train", "--eval-only", *map(str, options)])
        assert json.loads((tmp_path / "eval/test/scores.json").read_text()) == results[method]
    assert (finished / "before_after.jpg").exists()
    assert (finished / "synthesize" / "contact_sheet.jpg").exists()


@pytest.mark.usefixtures("no_report")
def test_run_again_it_repeats_only_what_changed_and_loses_nothing(finished, scenes, tmp_path):
    out = shutil.copytree(finished, tmp_path / "moved")
    before = stamps(out)
    factory(*run_arguments(scenes), "--out", out)
    assert stamps(out) == before
    factory(*run_arguments(scenes), "--out", out, overrides=["SFFSDA.SYNTHESIS.COUNT", 8])
    repeated = {name for name, time in stamps(out).items() if time != before[name]}
    assert repeated == {"synthesize", "finetune", "scores/factory"}
    assert not same_weights(out / "model_final.pth", finished / "model_final.pth")
    factory(*run_arguments(scenes), "--out", out)
    assert stamps(out) == before
    assert same_weights(out / "model_final.pth", finished / "model_final.pth")


def test_the_stages_one_at_a_time_give_the_runs_model(finished, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    factory("adapt", "demo-generator", "--target", scenes.shots, "--out", "a")
    factory("label", "a/generator.pth", "--detector", "demo-ssd", "--twin", "--out", "labels.json")
    factory("fit", "a/generator.pth", "--labels", "labels.json", "--out", "h")
    factory("synthesize", "a/generator.pth", "--head", "h/head.pth", "--out", "s")
    factory("survey", scenes.shots, "--detector", "demo-ssd", "--out", "b")
    sets = ("s/images.json", "--backgrounds", "b/images.json")
    factory("finetune", *sets, "--detector", "demo-ssd", "--out", "f")
    assert same_weights("f/model_final.pth", finished / "model_final.pth")


def test_an_adapted_detector_is_adapted_again(finished, scenes, tmp_path):
    first = finished / "model_final.pth"
    options = (*GENERATOR, "--target", scenes.test, "--labels", "twin")
    factory("run", "--detector", first, *options, "--out", tmp_path)
    assert not same_weights(tmp_path / "model_final.pth", first)
    with pytest.raises(SystemExit, match="replace its own --detector"):
        factory("run", "--detector", first, *options, "--out", finished)


def test_without_a_detector_a_new_one_is_trained(finished, scenes, tmp_path):
    generator, labels = finished / "adapt/generator.pth", finished / "twin-labels/labels.json"
    options = ("--generator", generator, "--labels", labels, "--test", scenes.test)
    factory("run", *options, "--out", tmp_path, overrides=["INPUT.MAX_SIZE_TRAIN", 64])
    assert list(json.loads((tmp_path / "results.json").read_text())) == ["factory"]
    assert set(load_detector(tmp_path / "model_final.pth").classes) <= {"car", "person", "sign"}


@pytest.mark.usefixtures("no_report")
def test_a_persons_labels_are_waited_for_and_outlive_the_generator(scenes, tmp_path, monkeypatch):
    seen = []

    def accept_some(page):
        seen.append({key: page["images"][0][key] for key in ("status", "boxes")})
        drawn = {"status": "accepted", "boxes": [["car", 11, 12, 43, 44]]}
        return [drawn, *[{"status": "accepted"}] * 5]

    instead_of_a_person(monkeypatch, accept_some)
    options = ("run", "--detector", "demo-ssd", *GENERATOR, "--out", tmp_path)
    factory(*options)  # neither images nor phrases: the in-domain mode
    factory(*options)
    assert len(seen) == 1 and not (tmp_path / "adapt").exists()
    factory(*options, "--target", scenes.shots)
    assert seen[1] == {"status": "draft", "boxes": [("car", 11, 12, 43, 44)]}
    assert (
        len(LabelSet.read(*tmp_path.glob("superseded/label-*/labels.json")).usable().samples) == 6
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--target {empty} --labels twin --detector demo-ssd", "holds no images"),
        ("--labels twin --detector demo-ssd MODEL.CLASSES ['a','b','c']", "the detector's own"),
        ("--labels twin --detector demo-ssd SFFSDA.TRUNCATION -0.5", "from 0 to 2"),
        ("--labels twin", "give --detector"),
        ("--labels twin --detector demo-ssd --compare", "--compare needs --test"),
        ("--labels twin --detector demo-ssd --target {test} --test {test}", "shares 5 images"),
        ("--labels twin --detector demo-ssd --target-text fog", "two different phrases"),
        ("--labels twin --detector demo-ssd SFFSDA.LABELS.CLASSES bus", "has no bus"),
        ("--labels twin --detector demo-generator", "is not a detector"),
        ("--labels {labels} --detector demo-ssd", "another generator .* demo-generator"),
        ("--labels {test} --detector demo-ssd", "is a COCO file"),
        ("--labels missing.json --detector demo-ssd", "missing.json"),
        ("--labels twin --detector demo-ssd SFFSDA.HEAD.STEP 3", "Did you mean SFFSDA.HEAD.STEPS"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(
    arguments, message, finished, scenes, tmp_path
):
    (empty := tmp_path / "empty").mkdir()
    paths = {"empty": empty, "test": scenes.test, "labels": finished / "twin-labels/labels.json"}
    with pytest.raises(SystemExit, match=message):
        factory(
            "run",
            *GENERATOR,
            "--out",
            tmp_path / "out",
            *(a.format(**paths) for a in arguments.split()),
        )
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("no_report")
def test_what_decides_a_stage_makes_it_run_again(finished, scenes, tmp_path):
    out = shutil.copytree(finished, tmp_path / "run")

    def repeats(stage, *arguments, overrides=()):
        before = stamps(out)[stage]
        factory(*arguments, "--out", out, overrides=overrides)
        return stamps(out)[stage] != before

    assert repeats(
        "twin-labels", *run_arguments(scenes), overrides=["MODEL.SSD.NMS_THRESH_TEST", 0.3]
    )
    labels = ("--labels", finished / "twin-labels/labels.json")
    assert repeats(
        "fit", *run_arguments(scenes), *labels, overrides=["SFFSDA.LABELS.CLASSES", "car"]
    )
    assert list(load_dataset(out / "synthesize/images.json").box_counts()) == ["car"]
    save_gan(replace(load_gan("demo-generator"), discriminator=None), tmp_path / "bare.pth")
    assert repeats("adapt", *run_arguments(scenes), "--generator", tmp_path / "bare.pth")
    with pytest.raises(SystemExit, match="replace its own --generator"):
        repeats("adapt", *run_arguments(scenes), "--generator", out / "adapt/generator.pth")


def test_another_commands_folder_is_refused(source_run):
    with pytest.raises(SystemExit, match="not a run of the factory"):
        factory("run", *GENERATOR, "--detector", "demo-ssd", "--out", source_run.folder)
