"""The method on Faster R-CNN, and in a loop of one's own."""

import re

import pytest
import torch
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from torch.nn import functional as F

from asyfod import AsyFOD, AsyFODTrainer
from fsda_core.checkpoint import load_config
from fsda_core.data import Domain
from fsda_core.data.targets import Targets
from fsda_core.modeling import build_detector
from tests.helpers import (
    ROOT,
    TINY_BATCH,
    TINY_RCNN,
    batch_of,
    faster_rcnn_run,
    features_of,
    fsda,
    instances,
)

CONFIG = ROOT / "projects/AsyFOD/configs/faster-rcnn.yaml"
BOXES = [[4, 8, 30, 40], [34, 20, 60, 56]]


@pytest.fixture(autouse=True)
def storage():
    with EventStorage():
        yield


@pytest.fixture
def cfg():
    classes = ["MODEL.CLASSES", ["a", "b"], "MODEL.ROI_HEADS.NUM_CLASSES", 2]
    return AsyFODTrainer.load_config(CONFIG, TINY_RCNN, classes)


def batch():
    generator = torch.Generator().manual_seed(0)
    return [
        {
            "image": torch.randint(256, (3, 64, 64), generator=generator, dtype=torch.uint8),
            "instances": instances(BOXES, [0, 1], gt_domain=[int(domain)] * 2),
            "domain": domain,
        }
        for domain in (Domain.SOURCE, Domain.SOURCE, Domain.SOURCE, Domain.TARGET)
    ]


def test_the_two_halves_give_detectron2s_own_losses(cfg):
    detector, theirs, inputs = build_detector(cfg).train(), build_model(cfg).train(), batch()
    theirs.load_state_dict(detector.network.state_dict())
    torch.manual_seed(0)
    expected = theirs(inputs)
    torch.manual_seed(0)
    losses = detector.losses(features_of(detector, inputs), batch_of(inputs).targets)
    torch.testing.assert_close(losses, expected)


def test_a_masked_box_teaches_neither_its_class_nor_the_background(cfg):
    predictor = build_detector(cfg).model.roi_heads.box_predictor
    predictor.targets = Targets.of([instances([])])
    boxes, classes = torch.tensor([BOXES[0]] * 3).float(), torch.tensor([0, 1, 2])  # 2: background
    weights = {f"gt_{x}_weight": torch.tensor([0.0, 1, 0]) for x in ("cls", "box")}
    fields = {"proposal_boxes": Boxes(boxes), "gt_boxes": Boxes(boxes + 1), "gt_classes": classes}
    scores, deltas = torch.randn(3, 3, requires_grad=True), torch.randn(3, 8, requires_grad=True)
    losses = predictor.losses((scores, deltas), [Instances((64, 64), **fields, **weights)])
    each = F.cross_entropy(scores, classes, reduction="none")
    torch.testing.assert_close(losses["loss_cls"], (2 * each[1] + each[2]) / 3)
    plain = predictor.losses((scores, deltas), [Instances((64, 64), **fields)])
    found, whole = (torch.autograd.grad(x["loss_box_reg"], deltas)[0] for x in (losses, plain))
    torch.testing.assert_close(found, whole * torch.tensor([[0], [2], [0]]))


def test_a_step_divides_aligns_and_masks(cfg):
    model, seen = AsyFOD(cfg, build_detector(cfg), [10, 30]).train(), []
    heads = model.detector.model.roi_heads
    heads.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[3]))
    model(batch_of(batch()))["loss_align"].backward()
    assert next(model.detector.backbone.bottom_up.parameters()).grad.any()
    weights = torch.stack([image.gt_cls_weight for image in seen]).sort(dim=0).values
    assert weights.T.tolist() == [[0.5, 0.5, 1, 1], [0.25, 0.25, 1, 1]]


def documented(language):
    page = (ROOT / "docs/own-detector.md").read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def test_a_users_own_faster_rcnn_as_the_page_says(scenes, tmp_path):
    (config := tmp_path / "mine.yaml").write_text(documented("yaml")[0])
    fsda(
        *("train", "--config-file", config, "OUTPUT_DIR", tmp_path / "out", *TINY_BATCH),
        *("MODEL.WEIGHTS", faster_rcnn_run(tmp_path).MODEL.WEIGHTS, "SOLVER.MAX_ITER", 2),
        *("DATASETS.TRAIN", scenes.source, "DATASETS.SHOTS", scenes.shots),
        *("DATASETS.UNLABELLED", scenes.test, "MODEL.DEVICE", "cpu"),
    )
    assert (tmp_path / "out/teacher_labels.json").exists()
    assert "loss_align" in (tmp_path / "out/metrics.json").read_text()
    predictor = DefaultPredictor(load_config(tmp_path / "out/model_final.pth"))
    assert len(predictor(torch.zeros(64, 64, 3, dtype=torch.uint8).numpy())["instances"])


def test_the_pages_loop():
    inputs, feature_map = batch(), torch.randn(4, 256, 4, 4, requires_grad=True)
    names = {"feature_map": feature_map, "instances": [x["instances"] for x in inputs]}
    exec(documented("python")[0], names)
    names["alignment_loss"].backward()
    assert feature_map.grad[:3].any() and not feature_map.grad[3].any()
    assert sum(int((image.gt_cls_weight < 1).sum()) for image in names["instances"]) == 4
