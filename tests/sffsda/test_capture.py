"""
The generator's and the label head's updates can be CUDA graphs. The meta device has no values, so
a read of one raises there; and a graph repeats its kernels, so each call must dispatch the same.
"""

from collections import defaultdict
from importlib import import_module

import numpy as np
import pytest
import timm
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from fsda_core.data import load_dataset
from fsda_core.engine.capture import CapturedStep
from sffsda import Gan, LabelSet, load_gan
from sffsda.label_head.trainer import HeadTrainer
from sffsda.pretraining import build_trainer
from sffsda.restyling.direction import Clip, DirectionLoss
from sffsda.restyling.trainer import RestylingTrainer
from sffsda.stylegan2 import Generator
from sffsda.stylegan2.real_images import RealImages
from tests.helpers import FIXTURES, factory_config

DEVICES = ["meta", *(["cuda"] if torch.cuda.is_available() else [])]


class Recorder(TorchDispatchMode):
    """Lists the ops with all that a graph fixes: shapes, and every argument that is no tensor."""

    def __init__(self):
        super().__init__()
        self.ops, self.from_host = [], []

    def __torch_dispatch__(self, op, _, args=(), kwargs=None):
        leaves = tree_leaves((args, kwargs))
        if op.namespace == "aten":
            self.ops.append((op, [getattr(x, "shape", x) for x in leaves]))
            if op.name() == "aten::lift_fresh" or any(getattr(x, "is_cpu", 0) for x in leaves):
                self.from_host.append(op)
        no_meta_kernel = op.name().endswith(".tensor_lr")  # a fused optimiser's
        return None if no_meta_kernel else op(*args, **kwargs or {})


@pytest.fixture
def check(monkeypatch):
    """Takes those steps of a trainer, and returns how many graphs they need."""
    calls, call = defaultdict(list), CapturedStep.__call__

    def recorded(step, *inputs):
        if step.device.type == "cuda":
            calls[step].append(None)
            return call(step, *inputs)
        inputs = tree_map_only(torch.Tensor, lambda x: x.to(step.device), inputs)
        before = list(step.state())
        with Recorder() as recorder:
            scalars = step.function(*inputs)
        assert {*map(id, before)} <= {*map(id, step.state())}, "not changed in place"
        assert not (calls[step] and recorder.from_host), recorder.from_host
        calls[step].append(recorder.ops)
        return scalars

    def take(trainer, numbers):
        for number in numbers:
            trainer.step(number, np.random.default_rng(number))
        for step, traces in calls.items():  # the first call makes the optimisers' state
            assert step.replays if step.device.type == "cuda" else traces[1] == traces[2]
        return len(calls)

    monkeypatch.setattr(CapturedStep, "__call__", recorded)
    adam = import_module("torch.optim.adam")  # its fused form refuses the meta device
    monkeypatch.setattr(adam, "_device_dtype_check_for_fused", lambda *_: None)
    monkeypatch.setattr(
        "sffsda.imagenet_features.create_timm_model",
        lambda _, pretrained, **options: timm.create_model("test_efficientnet", **options),
    )
    return take


def tiny_clip(monkeypatch):
    open_clip = import_module("open_clip")
    shape = {"layers": 1, "width": 8}
    model = open_clip.CLIP(8, {**shape, "head_width": 8, "image_size": 32}, {**shape, "heads": 1})
    open_clip.set_model_preprocess_cfg(model, {"size": 32, "mean": [0.5] * 3, "std": [0.2] * 3})
    monkeypatch.setattr(open_clip, "create_model", lambda *_: model)
    return Clip("ViT-B-32/openai")


@pytest.mark.parametrize("device", DEVICES)
def test_restyling(check, device, scenes, monkeypatch):
    settings = factory_config().SFFSDA.ADAPT
    settings.update(STEPS=20, DISCRIMINATOR_WARMUP_STEPS=6, TEXTURE_WEIGHT=1, MATCH_COLOURS=False)
    gan = Gan(Generator([4, 4], [4] * 3).requires_grad_(False), margin=2).to(device)
    reals = RealImages(load_dataset(scenes.shots), gan, settings, 9)
    direction = DirectionLoss(tiny_clip(monkeypatch).to(device), "photo", "fog")
    trainer = RestylingTrainer(settings, 0, gan, reals, [direction])
    # Each judge has a warm-up, a whole step and its R1.
    assert check(trainer, [*range(7), 17, 32, 49, 64, 81]) == 6


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("autoencoder", "numbers", "graphs"),
    [
        (False, [0, 17, 32, 36], 3),  # the step, R1 and the path length
        (True, [1, 2, 3, 30, 31, 33, 95, 97, 98], 3),  # pixels, features, the adversary alone
    ],
)
def test_pretraining(check, device, scenes, autoencoder, numbers, graphs):
    cfg = factory_config()
    cfg.MODEL.DEVICE, settings = device, cfg.SFFSDA.PRETRAIN
    settings.update(SIZE=16, MAX_CHANNELS=4, MAPPING_SIZES=[4, 4], STEPS=100, PATH_WEIGHT=2)
    settings.AUTOENCODER.update(ENABLED=autoencoder, REDRAW_STEPS=80)
    assert check(build_trainer(cfg, load_dataset(scenes.shots)), numbers) == graphs


@pytest.mark.parametrize("device", DEVICES)
def test_the_label_head(check, device):
    gan = load_gan(FIXTURES / "factory_format_1/run/adapt/generator.pth")
    labels = LabelSet.read(FIXTURES / "factory_format_1/labels.json").usable()
    ((_, activations),) = gan.to(device).synthesize(labels.z(), 1.0)
    trainer = HeadTrainer(factory_config(), gan, labels, activations[::2], torch.arange(1))
    assert check(trainer, range(3)) == 1
