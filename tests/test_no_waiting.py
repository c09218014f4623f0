"""
A step must never read a value from its device. The meta device has no values, so there any such
read raises; on a GPU torch reports it.
"""

from contextlib import nullcontext

import pytest
import torch
from detectron2.utils.events import EventStorage

from asyfod import AsyFOD
from fsda_core.data import Domain
from fsda_core.engine.step import TrainingStep
from fsda_core.modeling import build_detector
from tests.helpers import instances, tiny_config, tiny_ssd_config

DEVICES = ["meta", *(["cuda"] if torch.cuda.is_available() else [])]
BOXES = [[4 + 3 * index, 8, 34 + 3 * index, 56] for index in range(8)]


def take_a_step(cfg, model, detector):
    batch = [
        {
            "image": torch.randint(256, (3, 64, 64), dtype=torch.uint8),
            "instances": instances(BOXES, [0, 1] * 4, gt_domain=[int(domain)] * 8),
            "domain": domain,
        }
        for domain in (Domain.SOURCE, Domain.SOURCE, Domain.TARGET)
    ]
    step = TrainingStep(cfg, model.to(detector.device).train(), detector)
    with EventStorage():
        if on_gpu := detector.device.type == "cuda":
            step(batch, 0)  # cuDNN and the allocator set themselves up
            torch.cuda.set_sync_debug_mode("error")
        try:
            step(batch, 1)
        finally:
            if on_gpu:
                torch.cuda.set_sync_debug_mode("default")
    assert len(step.optimizer.state) == len(step.parameters)


@pytest.fixture(autouse=True)
def kernels_and_no_autocast_on_meta(monkeypatch):
    monkeypatch.setenv("FSDA_OPS", "auto")
    real = torch.autocast

    def autocast(device, *arguments, **options):
        return nullcontext() if device == "meta" else real(device, *arguments, **options)

    monkeypatch.setattr(torch, "autocast", autocast)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        ("asyfod", ()),
        ("asyfod", ("ASYFOD.DIVISION.ESTIMATOR", "gmm", "ASYFOD.DIVISION.PER_CLASS", True)),
        ("acrofod", ()),
    ],
)
def test_yolo(device, method, overrides):
    cfg = tiny_config(method, "MODEL.CLASSES", ["a", "b"], "MODEL.DEVICE", device, *overrides)
    detector = build_detector(cfg)
    take_a_step(cfg, AsyFOD(cfg, detector, [3, 1]), detector)


@pytest.mark.parametrize("device", DEVICES)
def test_ssd(device):
    cfg = tiny_ssd_config("MODEL.CLASSES", ["a", "b"], "MODEL.DEVICE", device)
    detector = build_detector(cfg)
    take_a_step(cfg, detector, detector)
