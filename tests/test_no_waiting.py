"""
What lets a step be one CUDA graph, as far as it shows without a GPU. The meta device has no values,
so a read of one raises there. The steps are also captured: on a GPU, and by an emulator.
"""

from contextlib import nullcontext

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from asyfod import AsyFODTrainer
from asyfod.config import method_config_file
from fsda_core.data import Dataset
from fsda_core.engine import RunData
from fsda_core.engine.capture import CapturedStep, tensors_of
from tests.collages import drawn
from tests.graph_emulator import emulate_graphs
from tests.helpers import QUICK_FACTORY, TINY_BATCH, TINY_DINOV2, TINY_MODEL, fsda

SSD = [
    *("MODEL.META_ARCHITECTURE", "SSD", "MODEL.BACKBONE.NAME", "build_ssd_timm_backbone"),
    *("INPUT.MIN_SIZE_TEST", 0, "MODEL.TIMM.PRETRAINED", False),
    *("MODEL.TIMM.NAME", "mobilenetv4_conv_small_050"),
]
STEPS = {
    "joint": ("joint",),
    "asyfod": ("asyfod",),
    "ssd": ("joint", *SSD),
    "ssd, asyfod": ("asyfod", *SSD),
    "dinov2": ("asyfod", *TINY_DINOV2, "SOLVER.OPTIMIZER", "Muon"),
    "acrofod": ("acrofod",),
    "gmm": ("asyfod-paper", "ASYFOD.DIVISION.ESTIMATOR", "gmm", "INPUT.BOX_EXCHANGE", "gaussian"),
}


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops, self.from_host = [], []

    def __torch_dispatch__(self, op, _, args=(), kwargs=None):
        self.ops.append(op)
        if op.name() == "aten::lift_fresh" or any(
            getattr(x, "is_cpu", False) and x.ndim for x in tree_leaves((args, kwargs))
        ):
            self.from_host.append(op)
        return op(*args, **kwargs or {})


@pytest.fixture
def trainer(tmp_path, monkeypatch):
    """On images with so many boxes. The shots lack a class, so they are ignored regions."""
    monkeypatch.setenv("FSDA_OPS", "auto")
    real = torch.autocast
    monkeypatch.setattr(
        torch, "autocast", lambda on, *a, **k: nullcontext() if on == "meta" else real(on, *a, **k)
    )

    def build(step, device, *overrides, boxes=6):
        def dataset(name, classes):
            objects = [([4 + x, 8, 34 + x, 56], x % classes, 9 * x) for x in range(boxes)]
            records = [drawn(tmp_path / f"{name}{i}.png", (64, 64), *objects[i:]) for i in range(3)]
            return Dataset(name, records, ["a", "b"], [1, 2])

        method, *own = STEPS[step]
        start = ["MODEL.FROM_SOURCE_MODEL", False, "OUTPUT_DIR", tmp_path / "run", *overrides]
        file, model = method_config_file(method), [] if step == "dinov2" else TINY_MODEL
        cfg = AsyFODTrainer.load_config(file, model, TINY_BATCH, own, start)
        cfg.MODEL.DEVICE = device
        return AsyFODTrainer(cfg, data=RunData([dataset("s", 2)], [dataset("t", 1)], []))

    return build


def dispatched(trainer):
    """The ops of planning a step on the CPU, and those of the step itself on the meta device."""
    step, (first, second) = trainer.step, trainer.batches.stream(range(2))
    step(first, trainer.batches.pool)
    with Recorder() as planning:
        trainer.batches.collage(1)
    recorder, update = Recorder(), step.captured.function

    def recorded(*inputs):
        with recorder:
            return update(*inputs)

    step.captured.function = recorded
    step(second, trainer.batches.pool)
    assert all(parameter.grad is not None for parameter in step.parameters)
    return planning, recorder


@pytest.fixture
def meta_optimizer(monkeypatch):
    """Torch has no meta kernel for its fused optimisers, and the others read their rate."""
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda _: None)


@pytest.mark.parametrize("step", STEPS)
def test_a_step_reads_nothing_and_takes_nothing_from_the_host(trainer, meta_optimizer, step):
    _, recorder = dispatched(trainer(step, "meta"))
    assert len(recorder.ops) > 1000 and not recorder.from_host


@pytest.mark.parametrize("step", ["joint", "asyfod", "ssd", "dinov2"])
def test_its_ops_do_not_depend_on_the_numbers_of_images_and_boxes(trainer, meta_optimizer, step):
    few = dispatched(trainer(step, "meta"))
    many = dispatched(trainer(step, "meta", "SOLVER.IMS_PER_BATCH", 12, boxes=25))
    assert [len(x.ops) for x in few] == [len(x.ops) for x in many]


@pytest.mark.parametrize("step", ["joint", "asyfod", "ssd"])
def test_it_compiles_whole_and_once(trainer, step):
    trainer, counter = trainer(step, "cpu"), CompileCounterWithBackend("aot_eager")
    trainer.batches.steady, trainer.step.dtype, boxes = True, torch.float32, set()
    trainer.batches._places.update(boxes=64, regions=16)
    torch.compiler.reset()
    compiled = torch.compile(trainer.step.losses, fullgraph=True, backend=counter)
    for plan in trainer.batches.stream(range(3)):
        loss, expected = (
            losses(plan, trainer.batches.pool.pixels)["total_loss"]
            for losses in (compiled, trainer.step.losses)
        )
        torch.testing.assert_close(loss, expected, rtol=0.1, atol=0)  # eagerly, pixels are rounded
        loss.backward()
        boxes.add(int(plan.targets.valid.sum()))
    assert counter.frame_count == 1 and len(boxes) > 1


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def device(request, monkeypatch):
    if request.param == "cpu":
        emulate_graphs(monkeypatch)
    return request.param


@pytest.mark.parametrize(
    ("step", "precision", "optimizer"),
    [
        *((step, "bfloat16", "Muon" if step == "dinov2" else "AdamW") for step in STEPS),
        ("asyfod", "float16", "SGD"),
    ],
)
def test_a_captured_step_trains_as_an_eager_one(trainer, device, step, precision, optimizer):
    losses, emulated = [], device == "cpu"
    for capture in (True, False):
        options = (
            "SOLVER.CAPTURE",
            capture,
            "SOLVER.PRECISION",
            "float32" if emulated and precision != "float16" else precision,
        )
        own = trainer(step, device, *options, "SOLVER.OPTIMIZER", optimizer)
        own.batches.steady = True
        scalars = [own.step(plan, own.batches.pool) for plan in own.batches.stream(range(8))]
        losses.append(torch.stack([x["total_loss"].detach() for x in scalars]))
        assert own.step.captured.replays == capture
    torch.testing.assert_close(*losses, rtol=1e-5 if emulated else 0.2, atol=0)


@pytest.mark.parametrize("fault", ["none", "reads", "synchronises", "keeps a number"])
def test_a_faulty_step_runs_eagerly_with_a_warning(device, fault, caplog):
    if (device, fault) == ("cpu", "synchronises"):
        pytest.skip("needs a GPU")
    layer, calls = torch.nn.Linear(1, 1, device=device).requires_grad_(False), []
    layer.bias.zero_()

    def add(amount):
        calls.append(1)
        torch.rand(3, device=device)
        if fault == "synchronises":
            torch.cuda.synchronize()
        layer.bias += {"reads": amount.item, "keeps a number": lambda: number}.get(
            fault, amount.clone
        )()
        return {"sum": layer.bias.sum()}

    step = CapturedStep(add, lambda: tensors_of(layer), torch.device(device))
    for number in range(1, 11):
        assert step(torch.tensor(float(number)))["sum"] == number * (number + 1) / 2
    assert step.replays == (fault == "none") == ("runs eagerly" not in caplog.text)
    assert (len(calls) < 10) == (fault == "none")


def test_every_stage_of_the_factory_replays(scenes, device, tmp_path, monkeypatch, caplog):
    replayed, replay = set(), CapturedStep._replay
    monkeypatch.setattr(
        CapturedStep, "_replay", lambda self: replayed.add(self.name) or replay(self)
    )
    steps = "SFFSDA.ADAPT.STEPS", 10, "SOLVER.MAX_ITER", 5, "SOLVER.PRECISION", "float32"
    fsda(
        *("factory", "run", "--detector", "demo-ssd", "--generator", "demo-generator"),
        *("--target", scenes.shots, "--labels", "twin", "--out", tmp_path),
        *(*QUICK_FACTORY, *steps, "MODEL.DEVICE", device),
    )
    assert len(replayed) >= 3 and "runs eagerly" not in caplog.text
