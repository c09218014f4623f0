import json
from pathlib import Path

import cv2
import pytest
from detectron2.engine import DefaultPredictor
from fsda_tools import cli

from fsda_core import model_zoo
from fsda_core.errors import UserError


@pytest.mark.parametrize("name", model_zoo.DETECTORS)
def test_a_detectors_config_scores_it_at_once(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DETECTRON2_DATASETS", raising=False)
    cli.main(["train", "--eval-only", "--config-file", model_zoo.get_config_file(name)])
    scores = json.loads(Path(f"output/{name}/eval/demo_clear_test/scores.json").read_text())
    assert scores["AP50"] > 80

    cfg = model_zoo.get_config(f"{name}.yaml", trained=True)
    found = DefaultPredictor(cfg)(cv2.imread("datasets/fsda_demo/clear_test/0000.jpg"))
    assert found["instances"].scores[0] > 0.5


def test_get_gives_trained_weights_only_when_asked():
    trained, random = (model_zoo.get("demo-ssd", flag, "cpu") for flag in (True, False))
    assert trained.classes == random.classes == ["car", "person", "sign"]
    assert not next(trained.parameters()).equal(next(random.parameters()))
    assert model_zoo.get_config("demo-ssd").MODEL.WEIGHTS == ""
    with pytest.raises(UserError, match="not among the model zoo's demo-ssd, demo-yolo"):
        model_zoo.get("ssd")


@pytest.mark.parametrize("name", model_zoo.DETECTORS + model_zoo.GENERATORS)
def test_entries_are_small(name):
    assert Path(model_zoo.get_checkpoint_file(name)).stat().st_size < 6e6
