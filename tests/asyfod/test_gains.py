"""A few steps of each method bring the demo's clear-weather detector some way into the fog."""

import pytest

from asyfod import AsyFODTrainer
from asyfod.config import METHODS, method_config_file
from fsda_core.data.streets import write_streets


@pytest.fixture(scope="module")
def score(scenes, tmp_path_factory):
    test = write_streets(tmp_path_factory.mktemp("fog"), "test", 12, foggy=True, seed=5)

    def after(method, steps):
        settings = [
            *("DATASETS.TRAIN", scenes.source, "DATASETS.SHOTS", scenes.shots),
            *("DATASETS.TEST", test, "OUTPUT_DIR", tmp_path_factory.mktemp(method)),
            *("MODEL.WEIGHTS", "demo-ssd", "SOLVER.MAX_ITER", steps, "SOLVER.IMS_PER_BATCH", 4),
            *("DATALOADER.TARGET_SHARE", 0.5, "SOLVER.PRECISION", "float32"),
        ]
        cfg = AsyFODTrainer.load_config(method_config_file(method), settings)
        return AsyFODTrainer(cfg).run()["test"]["AP50"]

    after.source = after("joint", 0)
    return after


@pytest.mark.parametrize("method", [name for name in METHODS if name != "source-only"])
def test_ap_rises(score, method):
    assert score(method, 15) > score.source + 5
