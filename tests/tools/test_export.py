import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

from fsda_core.checkpoint import read_checkpoint, save_checkpoint, store_threshold
from fsda_core.data import load_dataset
from fsda_core.data.images import read_image
from fsda_core.engine import Predictor
from tests.helpers import error_of, faster_rcnn_run, fsda

TILES = ["INPUT.TILES.FRAME", 400, "INPUT.TILES.OVERLAP", 64, "INPUT.MAX_SIZE_TEST", 360]
VARIANTS = {
    "ssd": ("demo-ssd", []),
    "ssd, unfiltered": ("demo-ssd", ["MODEL.SSD.ANTIALIAS", False]),
    "yolo": ("demo-yolo", ["MODEL.YOLO.BOX_VOTING", False]),
    "yolo, voting": ("demo-yolo", ["MODEL.YOLO.BOX_VOTING", True]),
    "yolo, tiles": ("demo-yolo", TILES),
}


def saved(path, name, *settings):
    checkpoint = read_checkpoint(name)
    cfg = checkpoint.config(["MODEL.DEVICE", "cpu", *settings])
    save_checkpoint(path, cfg, checkpoint.build(cfg))
    return path


def images_of_many_sizes(scenes):
    first, second, third, *_ = map(read_image, load_dataset(scenes.test).records)
    yield first
    yield np.array(Image.fromarray(second).resize((333, 217)))
    yield np.array(Image.fromarray(third).resize((101, 93)))
    yield np.tile(np.hstack([first, second]), (3, 1, 1))
    yield np.full((70, 500, 3), 128, np.uint8)
    yield np.zeros((1, 1, 3), np.uint8)


@pytest.mark.parametrize("variant", VARIANTS)
def test_onnx_runtime_finds_what_predict_finds(variant, scenes, tmp_path):
    name, settings = VARIANTS[variant]
    model = saved(tmp_path / "model.pth", name, *settings)
    fsda("export", model, file := tmp_path / "model.onnx", "--threshold", 0.1)
    onnx.checker.check_model(file)
    session, predictor = onnxruntime.InferenceSession(file), Predictor(model, 0.1)
    counts = []
    for image in images_of_many_sizes(scenes):
        boxes, scores, classes = session.run(None, {"image": image})
        expected = predictor(image)
        assert classes.tolist() == expected.pred_classes.tolist()
        np.testing.assert_allclose(scores, expected.scores, atol=0.005)
        np.testing.assert_allclose(boxes, expected.pred_boxes.tensor, atol=1)
        counts.append(len(boxes))
    assert counts[0] > 1 and min(counts) == 0


def test_the_metadata_has_the_names_the_stored_threshold_and_the_range(tmp_path):
    names = ['"a", b', "größe", "<c>"]
    model = saved(tmp_path / "m.pth", "demo-ssd", "INPUT.PIXELS.MEASURED_RANGE", (10, 4000))
    torch.save(torch.load(model) | {"classes": names}, model)
    store_threshold(model, 0.4)
    fsda("export", model, file := tmp_path / "model.onnx")
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load(file).metadata_props}
    assert (metadata["classes"], metadata["threshold"]) == (names, 0.4)
    assert metadata["preprocessing"]["black_and_white"] == [10, 4000]
    assert b"fsda_core" not in file.read_bytes()  # nor any other path of the machine


def test_mistakes_are_named_and_write_nothing(tmp_path):
    (taken := tmp_path / "taken.onnx").write_text("mine")
    assert "exists" in error_of("export", "demo-ssd", taken)
    out = tmp_path / "new.onnx"
    assert "from 0 to 1" in error_of("export", "demo-ssd", out, "--threshold", 25)
    assert "YOLOv5 and SSD" in error_of("export", faster_rcnn_run(tmp_path).MODEL.WEIGHTS, out)
    assert taken.read_text() == "mine" and not out.exists()
