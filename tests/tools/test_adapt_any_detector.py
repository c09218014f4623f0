import json

import pytest

from fsda_core.checkpoint import load_detector
from fsda_core.engine.run_folder import trained_model
from tests.helpers import faster_rcnn_run, fsda, same_weights


@pytest.mark.parametrize("kind", ["SSD", "Faster R-CNN"])
def test_adapt_trains_scores_and_reports_on_it(kind, scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("asyfod.views._MOST_IMAGES", 3)
    monkeypatch.setattr("fsda_core.adaptation.findings._SOURCE_IMAGES", 2)
    if kind == "SSD":
        start, rows = ["--weights", "demo-ssd", "--source-steps", 1], ["start"]
    else:
        start, rows = ["--source-model", faster_rcnn_run(tmp_path).MODEL.WEIGHTS], []
    sets = [word for name, file in vars(scenes).items() for word in (f"--{name}", file)]
    batch = ["SOLVER.IMS_PER_BATCH", 4, "MODEL.DEVICE", "cpu"]
    fsda("adapt", *sets, *start, "--steps", 2, "--out", out := tmp_path / "out", *batch)

    assert list(json.loads((out / "results.json").read_text())) == [*rows, "source-only", "asyfod"]
    assert type(load_detector(out / "model_final.pth")) is type(load_detector(start[1]))
    assert not same_weights(trained_model(out), out / "source/model_final.pth")
    assert "Nearest source objects" in (out / "report.html").read_text()
