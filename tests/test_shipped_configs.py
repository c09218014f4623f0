"""Every config that comes with fsda, scaled down, trains a few steps and evaluates."""

import json
import math

import pytest

from tests.helpers import QUICK_FACTORY, ROOT, TINY_BATCH, TINY_MODEL, TINY_RCNN, fsda
from tests.paper_trees import write_paper_trees

CONFIGS = [
    path
    for path in sorted(ROOT.glob("projects/*/configs/**/*.yaml"))
    # tests/sffsda/test_paper_benchmarks.py runs the others.
    if not path.name.startswith("Base-") and not path.match("SFFSDA/configs/paper/*")
]
OFFLINE = ["MODEL.TIMM.PRETRAINED", False, "MODEL.DEVICE", "cpu"]


@pytest.fixture(scope="module")
def paper_trees(tmp_path_factory):
    return write_paper_trees(tmp_path_factory.mktemp("datasets"))


def scaled_down(config, scenes, source_run):
    data = ["DATASETS.TRAIN", scenes.source, "DATASETS.SHOTS", scenes.shots]
    data += ["DATASETS.TEST", scenes.test]
    if "paper" in config.parts:
        return [*TINY_MODEL, *TINY_BATCH, "MODEL.YOLO.SIZE", ""]
    if config.stem == "faster-rcnn":
        return [*data, *TINY_RCNN]
    if config.stem == "ssd300-vgg16":  # its priors fit one size
        return [*data, *OFFLINE, "SOLVER.IMS_PER_BATCH", 1, "SOLVER.MAX_ITER", 1]
    if config.stem in ("ssd-light", "factory-new-detector"):
        return [*data, *OFFLINE, *TINY_BATCH]
    start = "demo-ssd" if config.stem == "factory" else source_run.model
    return [*data, *TINY_BATCH, "MODEL.WEIGHTS", start]


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_it_trains_and_evaluates(config, scenes, source_run, paper_trees, tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(paper_trees))
    if config.stem == "factory-paper":  # it has keys of every stage
        fsda(
            *("factory", "run", "--detector", "demo-ssd", "--generator", "demo-generator"),
            *("--target", scenes.shots, "--test", scenes.test, "--labels", "twin"),
            *("--out", tmp_path, "--config-file", config, *QUICK_FACTORY),
            *("SFFSDA.HEAD.LR", 0.01, "SFFSDA.SYNTHESIS.SCORE_THRESH", 0.05),
        )
        scores = json.loads((tmp_path / "results.json").read_text())["factory"]
    else:
        options = ["SOLVER.MAX_ITER", 2, *scaled_down(config, scenes, source_run)]
        fsda("train", "--config-file", config, *options, "OUTPUT_DIR", tmp_path)
        (file,) = tmp_path.glob("inference/*/scores.json")
        scores = json.loads(file.read_text())
    (metrics,) = tmp_path.glob("**/last_checkpoint")
    last = json.loads(metrics.with_name("metrics.json").read_text().splitlines()[0])
    assert 0 < last["total_loss"] < math.inf
    assert 0 <= scores["AP"] <= scores["AP50"] <= 100
    assert ("AllPoint50" in scores) == ("paper" in config.parts)
