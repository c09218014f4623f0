import re

import pytest
import torch

from fsda_core.checkpoint import load_config, load_detector
from fsda_core.checkpoint.unpickler import read_weights_file
from fsda_core.errors import UserError
from tests.helpers import foreign_module, save_foreign, shared


def public(name="tiny_v5_0"):
    content = read_weights_file(shared(f"fixtures/yolov5/{name}.pt"))
    return content, content["model"]._modules["model"]._modules


def test_a_users_training_file_brings_its_average_classes_anchors_and_size(tmp_path):
    content, _ = public("yolov5n")
    average, layers = public("yolov5n")
    average["model"].names = {index: f"part {index}" for index in reversed(range(80))}
    layers["24"]._buffers["anchors"] = torch.full((3, 3, 2), 2.0)
    options = {"imgsz": 400, "project": foreign_module("pathlib.WindowsPath")}
    path = save_foreign(content | {"ema": average["model"], "opt": options}, tmp_path / "last.pt")

    detector, cfg = load_detector(path), load_config(path)
    assert detector.classes[:2] == ["part 0", "part 1"]
    assert detector.head.anchors[:, 0, 0].tolist() == [16, 32, 64]
    assert (cfg.INPUT.MAX_SIZE_TRAIN, cfg.INPUT.MAX_SIZE_TEST) == (416, 416)


def test_release_3_0_keeps_its_leaky_relu(tmp_path):
    content, _ = public("tiny_v3_1")

    def swap(module):
        for name, child in module._modules.items():
            if type(child).__name__ == "Hardswish":
                module._modules[name] = foreign_module("torch.nn.LeakyReLU", negative_slope=0.1)
            swap(child)

    swap(content["model"])
    detector = load_detector(save_foreign(content, tmp_path / "old.pt"))
    kinds = {type(module) for module in detector.modules()}
    assert torch.nn.LeakyReLU in kinds
    assert torch.nn.Hardswish not in kinds


@pytest.mark.parametrize(
    ("package", "blocks", "levels", "name"),
    [
        ("ultralytics.nn", ["C3", "SPPF"], 3, "YOLOv5u"),
        ("ultralytics.nn", ["C2f", "SPPF"], 3, "YOLOv8"),
        ("ultralytics.nn", ["C2f", "SCDown"], 3, "YOLOv10"),
        ("ultralytics.nn", ["C3k2"], 3, "YOLO11"),
        ("ultralytics.nn", ["Unheard"], 3, "later Ultralytics"),
        ("models.yolo", ["C3", "SPPF"], 4, "P6"),
        ("models.yolo", ["C3", "Segment"], 3, "segmentation"),
        ("models.yolo", ["MP", "SPPCSPC"], 3, "YOLOv7"),
    ],
)
def test_other_families_are_refused_by_name(tmp_path, package, blocks, levels, name):
    layers = [foreign_module(f"{package}.{block}") for block in blocks]
    layers.append(
        foreign_module(f"{package}.Detect", _buffers={"anchors": torch.ones(levels, 3, 2)})
    )
    body = foreign_module("torch.nn.Sequential", [(str(i), m) for i, m in enumerate(layers)])
    model = foreign_module(f"{package}.DetectionModel", [("model", body)])
    with pytest.raises(UserError, match=rf"(?s)is a [^.]*{re.escape(name)}.*fsda adapt --source"):
        load_detector(save_foreign({"model": model}, tmp_path / "best.pt"))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda layers: setattr(layers["16"], "f", [-1, 2]), "customised"),
        (
            lambda layers: setattr(layers["2"]._modules["m"]._modules["0"], "add", False),
            "customised",
        ),
        (lambda layers: layers["1"]._modules.update(act=foreign_module("torch.nn.Mish")), "Mish"),
        (lambda layers: layers["1"]._modules.pop("bn"), "fused"),
        (lambda layers: layers["2"]._modules.pop("cv3"), "missing: backbone.layers.2.cv3"),
    ],
)
def test_a_changed_network_is_not_loaded_as_the_stock_one(tmp_path, edit, message):
    content, layers = public()
    edit(layers)
    with pytest.raises(UserError, match=message):
        load_detector(save_foreign(content, tmp_path / "custom.pt"))
