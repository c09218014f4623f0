"""`fsda benchmark accuracy` with `command: factory`."""

import json

import pytest

from fsda_core.checkpoint import load_detector
from tests.helpers import QUICK_FACTORY, error_of, fsda, same_weights

QUICK = [*QUICK_FACTORY, "SFFSDA.LABELS.SCORE_THRESH", "0.2", "SFFSDA.HEAD.STEPS", "30"]
SETTINGS = dict(zip(QUICK[::2], QUICK[1::2], strict=True))
PAIR = {
    "detector": "demo-ssd",
    "generator": "demo-generator",
    "shots": "shots",
    "test": "test.json",
}
METHODS = ["source-only", "batch-norm", "self-training", "pseudo-labels", "few-shot", "factory"]


def command(folder, scenes, name, pair=(), **keys):
    plan = {"command": "factory", "settings": SETTINGS, "pairs": {"fog": PAIR | dict(pair)}}
    (folder / f"{name}.yaml").write_text(json.dumps(plan | keys))
    flags = ("--data", scenes.source.parent, "--out", folder / "out")
    return "benchmark", "accuracy", folder / f"{name}.yaml", *flags


def runs_of(folder, name):
    runs = json.loads((folder / "out" / f"{name}.json").read_text())["runs"]
    return {(run["row"], run["seed"]): run for run in runs}


def stages(folder, name):
    return sorted((folder / "out/benchmark-runs/fog").glob(f"{name}-*"))


@pytest.fixture(scope="module")
def folder(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("factory-benchmark")
    fsda(*command(folder, scenes, "main", methods=METHODS, score="AP50-car"))
    return folder


def test_the_rows_are_those_of_factory_run(folder, scenes, tmp_path):
    fsda(
        *("factory", "run", "--detector", "demo-ssd", "--generator", "demo-generator"),
        *("--target", scenes.shots, "--test", scenes.test, "--labels", "twin", "--compare"),
        *("--out", tmp_path, *QUICK),
    )
    runs, results = runs_of(folder, "main"), json.loads((tmp_path / "results.json").read_text())
    for method in METHODS:
        assert runs[method, 0]["scores"] == pytest.approx(results[method], abs=1e-3)
    ours = folder / "out/benchmark-runs/fog" / runs["factory", 0]["folder"] / "model_final.pth"
    assert same_weights(ours, tmp_path / "model_final.pth")
    header, *_, last = (folder / "out/main.md").read_text(encoding="utf-8").splitlines()
    assert "fog, AP50-car" in header
    assert last.split("|")[2].strip() == f"{results['factory']['AP50-car']:.1f}"
    assert str(folder) not in (folder / "out/main.json").read_text()


def test_seeds_share_the_generator_and_the_labels(folder, scenes):
    before = {name: len(stages(folder, name)) for name in ("adapt", "twin-labels", "fit")}
    fsda(*command(folder, scenes, "seeds", methods=["factory"], seeds=2))
    assert {name: len(stages(folder, name)) for name in before} == before | {
        "fit": before["fit"] + 1
    }
    runs = runs_of(folder, "seeds")
    assert runs["factory", 0] == runs_of(folder, "main")["factory", 0]
    assert runs["factory", 0]["folder"] != runs["factory", 1]["folder"]


def test_a_row_changes_the_guidance_the_images_and_the_start(folder, scenes):
    settings = {"INPUT.MAX_SIZE_TRAIN": 64}
    new = {"method": "factory", "guidance": "none", "detector": "new", "settings": settings}
    rows = {"new": new, "two": {"method": "batch-norm", "shots": 2}}
    before = stages(folder, "adapt")
    fsda(*command(folder, scenes, "rows", methods=rows))
    runs = runs_of(folder, "rows")
    assert stages(folder, "adapt") == before
    assert len(runs["two", 0]["shots"].split()) == 2
    model = folder / "out/benchmark-runs/fog" / runs["new", 0]["folder"] / "model_final.pth"
    assert load_detector(model).resizing.tile == 64 != load_detector("demo-ssd").resizing.tile


def test_a_source_set_trains_one_ssd_for_all_rows(scenes, tmp_path):
    pair = {"detector": "", "source": "source.json"}
    keys = {"methods": ["source-only", "batch-norm"], "size": 64, "source_steps": 1}
    fsda(*command(tmp_path, scenes, "trained", pair, **keys))
    (source,) = stages(tmp_path, "source")
    runs = runs_of(tmp_path, "trained")
    assert runs["source-only", 0]["folder"] == source.name
    (moved,) = stages(tmp_path, "baselines-batch-norm")
    first, second = (load_detector(f / "model_final.pth").parameters() for f in (source, moved))
    assert all(a.equal(b) for a, b in zip(first, second, strict=True))


@pytest.mark.parametrize(
    ("pair", "keys", "message"),
    [
        ({}, {"methods": ["factory", "joint"]}, "no method 'joint'"),
        ({}, {"score": "AP50-bus"}, "has no score AP50-bus"),
        ({}, {"test": "half"}, "(command: factory) has test"),
        ({}, {"command": "adapt"}, "has detector, generator"),
        ({}, {"methods": {"factory": {"guidance": "text"}}}, "needs the pair's 'source_text'"),
        ({}, {"methods": {"batch-norm": {"labels": "twin"}}}, "uses no generator"),
        ({}, {"methods": {"pseudo-labels": {"detector": "new"}}}, "needs the source detector"),
        ({"source": "source.json"}, {}, "'source' or else 'detector'"),
        ({"shots": "test.json"}, {}, "shares 5 images"),
        ({"labels": "missing.json"}, {}, "missing.json"),
        ({"generator": "missing.pth"}, {}, "missing.pth"),
    ],
)
def test_a_mistake_is_named_before_anything_trains(pair, keys, message, scenes, tmp_path):
    wrong = command(tmp_path, scenes, "wrong", pair, **({"methods": ["factory"]} | keys))
    assert message in error_of(*wrong)
    assert not list(tmp_path.rglob("stage.json"))
