import json
import logging
from functools import partial
from itertools import islice

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

from asyfod import AsyFODTrainer
from fsda_core.checkpoint import read_checkpoint, save_checkpoint, store_threshold
from fsda_core.data import load_dataset
from fsda_core.data.images import read_image
from fsda_core.engine import Predictor
from fsda_core.export.graph import onnx_model
from fsda_core.inference import Resizing, Selection, detect_image
from fsda_core.modeling import build_detector
from tests.helpers import TINY_DINOV2, error_of, faster_rcnn_run, fsda

TILES = ["INPUT.TILES.FRAME", 400, "INPUT.TILES.OVERLAP", 64, "INPUT.MAX_SIZE_TEST", 360]


@pytest.fixture(autouse=True)
def quiet_exporter(monkeypatch):
    """pytest listens to torch's trace log, and filling that would double an export's time."""
    monkeypatch.setattr("torch._logging._internal.trace_log", logging.Logger("unheard"))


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
    yield np.tile(second, (1, 12, 1))  # a panorama
    yield np.full((70, 200, 3), 128, np.uint8)
    yield np.zeros((1, 1, 3), np.uint8)


def assert_same(file, predictor, images):
    """Returns how many boxes each image has."""
    onnx.checker.check_model(file)
    session, counts = onnxruntime.InferenceSession(file), []
    for image in images:
        boxes, scores, classes = session.run(None, {"image": image})
        expected = predictor(image)
        np.testing.assert_allclose(scores, expected.scores, atol=0.005)
        # Boxes with nearly the same score may come in either order.
        ours = np.c_[boxes, 9 * classes]
        theirs = np.c_[expected.pred_boxes.tensor, 9 * expected.pred_classes]
        gaps = np.abs(ours[:, None] - theirs).max(2)
        assert all((gaps.min(axis, initial=9) <= 1).all() for axis in (0, 1))
        counts.append(len(boxes))
    return counts


def test_a_yolo_finds_what_predict_finds(scenes, tmp_path):
    model = saved(tmp_path / "model.pth", "demo-yolo", "MODEL.YOLO.BOX_VOTING", True)
    fsda("export", model, file := tmp_path / "model.onnx", "--threshold", 0.1)
    counts = assert_same(file, Predictor(model, 0.1), images_of_many_sizes(scenes))
    assert counts[0] > 1 and counts[4] > 12 and min(counts) == 0


def test_tiles_keep_their_scale_under_size_and_a_crowd_is_not_capped(scenes, tmp_path):
    model = saved(tmp_path / "model.pth", "demo-yolo", "MODEL.YOLO.BOX_VOTING", False, *TILES)
    fsda("export", model, file := tmp_path / "model.onnx", "--size", 160)
    crowd = np.tile(next(images := images_of_many_sizes(scenes)), (7, 8, 1))
    counts = assert_same(file, Predictor(model), [crowd, *images])
    assert counts[0] > 100 and min(counts) == 0


def test_an_ssd_finds_what_predict_finds_and_has_its_metadata(scenes, tmp_path):
    names = ['"a", b', "größe", "<c>"]
    model = saved(tmp_path / "m.pth", "demo-ssd", "INPUT.PIXELS.MEASURED_RANGE", (10, 4000))
    torch.save(torch.load(model) | {"classes": names}, model)
    store_threshold(model, 0.1)
    fsda("export", model, file := tmp_path / "model.onnx")
    counts = assert_same(file, Predictor(model), images_of_many_sizes(scenes))
    assert counts[0] > 1 and min(counts) == 0
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load(file).metadata_props}
    assert (metadata["classes"], metadata["threshold"]) == (names, 0.1)
    assert metadata["preprocessing"]["black_and_white"] == [10, 4000]
    assert b"fsda_core" not in file.read_bytes()  # nor any other path of the machine
    assert b".py" not in file.read_bytes()


def test_a_dinov2_detector_finds_what_predict_finds(scenes, tmp_path):
    torch.manual_seed(0)
    own = "MODEL.CLASSES", ["a"], "INPUT.MAX_SIZE_TRAIN", 96
    detector = build_detector(cfg := AsyFODTrainer.load_config("", TINY_DINOV2, own))
    with torch.no_grad():  # so that a few of its random cells stand out
        for _ in range(30):
            detector.decode(detector.features(255 * torch.rand(2, 3, 96, 96)), (96, 96))
        detector.head.scores.weight.mul_(10)
    save_checkpoint(model := tmp_path / "model.pth", cfg, detector)
    fsda("export", model, file := tmp_path / "model.onnx", "--threshold", 0.1)
    predictor = Predictor(model, 0.1, overrides=["SOLVER.PRECISION", "float32"])
    assert sum(assert_same(file, predictor, islice(images_of_many_sizes(scenes), 5))) > 5


class Grid(torch.nn.Module):
    """A box in each cell, with no NMS. Two of its outputs have one name."""

    classes, device = ("a", "b", "a"), torch.device("cpu")
    selection = Selection(0, None, None).for_prediction(0.6)

    def __init__(self, resizing, count=lambda side: side):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.resizing, self.count = torch.nn.Conv2d(3, 3, 8, 8), resizing, count

    def features(self, images):
        return {"logits": self.layer(images / 64 - 2)}

    def decode(self, features, size):
        axes = (8.0 * torch.arange(self.count(side)) for side in features["logits"].shape[2:])
        corners = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], dim=2).view(1, -1, 2)
        scores = features["logits"].flatten(2).mT.sigmoid()
        return torch.cat([corners, corners + 8], 2).expand(scores.shape[0], -1, -1), scores


def test_unfiltered_squeezing_and_merged_classes_without_nms(tmp_path):
    grid = Grid(Resizing(64, 0, 64, square=True, antialias=False)).eval()
    onnx.save(onnx_model(grid), file := tmp_path / "grid.onnx")
    noise = np.random.default_rng(0).integers(256, size=(200, 900, 3), dtype=np.uint8)
    assert min(assert_same(file, partial(detect_image, grid), [noise[:, :150], noise])) > 5
    assert set(detect_image(grid, noise).pred_classes.tolist()) == {0, 1}


def test_code_that_would_fix_the_size_is_refused():
    with pytest.raises(torch.onnx.OnnxExporterError, match="constant"):
        onnx_model(Grid(Resizing(64, 10**5, 64, multiple=8), count=int).eval())


def test_mistakes_are_named_and_write_nothing(tmp_path):
    (taken := tmp_path / "taken.onnx").write_text("mine")
    assert "exists" in error_of("export", "demo-ssd", taken)
    out = tmp_path / "new.onnx"
    assert "from 0 to 1" in error_of("export", "demo-ssd", out, "--threshold", 25)
    assert ".onnx" in error_of("export", "demo-ssd", tmp_path / "A.pt")
    assert "its own library" in error_of("export", faster_rcnn_run(tmp_path).MODEL.WEIGHTS, out)
    assert taken.read_text() == "mine" and not out.exists() and not (tmp_path / "A.pt").exists()
