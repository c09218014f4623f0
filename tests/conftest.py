import gc
import os
import shutil
import types

import pytest
from selenium import webdriver

from asyfod import AsyFODTrainer
from fsda_core.data.streets import write_streets
from tests.helpers import tiny_config, unavailable


def pytest_collection_finish():
    gc.freeze()  # or a tenth of the time goes on searching the imported modules for garbage


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """COCO files of a few of the demo's scenes."""
    folder = tmp_path_factory.mktemp("scenes")
    return types.SimpleNamespace(
        source=write_streets(folder, "source", 24, foggy=False, seed=0),
        shots=write_streets(folder, "shots", 4, foggy=True, seed=1),
        test=write_streets(folder, "test", 5, foggy=False, seed=2),
    )


@pytest.fixture(scope="session")
def source_run(scenes, tmp_path_factory):
    """A finished source run, trained just far enough that its scores are not zero."""
    folder = tmp_path_factory.mktemp("source_run")
    cfg = tiny_config(
        "source-only",
        *("DATASETS.TRAIN", scenes.source, "DATASETS.TEST", scenes.test, "OUTPUT_DIR", folder),
        *("SOLVER.MAX_ITER", 200, "SOLVER.BASE_LR", 0.002, "INPUT.STRONG_AUGMENTATION", False),
        *("MODEL.YOLO.OBJECTNESS_LOSS_WEIGHT", 50, "MODEL.YOLO.CLASS_LOSS_WEIGHT", 5),
        *("INPUT.SCALE_JITTER", 0.1, "SOLVER.IMS_PER_BATCH", 8),
    )
    scores = AsyFODTrainer(cfg).run()["test"]
    assert scores["AP50"] > 1
    return types.SimpleNamespace(folder=folder, model=folder / "model_final.pth", scores=scores)


@pytest.fixture
def no_report(monkeypatch):
    """For tests of training that repeat a command: the report is most of a tiny run's time."""
    for module in ("fsda_core.adaptation.command", "sffsda.factory"):
        monkeypatch.setattr(f"{module}.conclude", lambda *_: {})
    for sections in ("asyfod.adaptation.instance_sections", "sffsda.factory.data_sections"):
        monkeypatch.setattr(sections, lambda *_: [])


@pytest.fixture(scope="module")
def browser():
    if (driver := shutil.which("chromedriver")) is None:
        unavailable("needs Chromium or Chrome, and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    for flag in (
        *(
            "headless",
            "window-size=1200,800",
            "disable-gpu",
            "disable-dev-shm-usage",
            "disable-quic",
        ),
        *(
            "no-first-run",
            "disable-background-networking",
            "disable-component-update",
            "disable-sync",
        ),
        *(["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser
