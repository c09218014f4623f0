"""A detector's part of `fsda benchmark speed`."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import cycle
from typing import Any

import torch
from detectron2.utils.events import EventStorage
from torch import Tensor

from ..data.images import read_image
from ..engine import Trainer
from ..inference import detect_image
from ..modeling import Detector, build_detector
from ..ops.native import using
from .timing import Timing, seconds_of, take_turns

_WARM_UP_BATCHES, _WARM_UP_STEPS = 200, 4  # the batches fill the pool, and the steps are captured
_INFERENCE_IMAGES = 32
_GPU_STEPS_AT_ONCE = 20  # as between two readings of the losses, while the CPU plans ahead


class TimedSteps:
    """Each call takes real steps of `trainer`, with their data. It writes nothing."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.count = 1 if trainer.step.device.type == "cpu" else _GPU_STEPS_AT_ONCE
        self.plans = trainer.batches.stream(range(trainer.cfg.SOLVER.MAX_ITER))
        seconds = [seconds_of(self.plans.__next__) for _ in range(_WARM_UP_BATCHES)]
        self.planning = Timing.of(seconds[_WARM_UP_BATCHES // 2 :])
        for _ in range(0, _WARM_UP_STEPS, self.count):
            self()

    def __call__(self) -> None:
        with EventStorage():
            for _ in range(self.count):
                self.trainer.step(next(self.plans), self.trainer.batches.pool)

    def report(self, timing: Timing) -> dict[str, Any]:
        return {
            "seconds": timing.seconds / self.count,
            "spread": timing.spread,
            "images": self.trainer.cfg.SOLVER.IMS_PER_BATCH,
            "stages": {"data": self.planning.seconds},
            "captured": self.trainer.step.captured.replays,
        }


def fastest_bare_pass(trainer: Trainer) -> tuple[str, Callable[[], None]]:
    """
    The detector's forward and backward pass in plain eager torch, on a ready batch and without a
    loss, in the precision and memory format that are fastest here.
    """
    cfg, device = trainer.cfg, trainer.detector.device
    shape = (cfg.SOLVER.IMS_PER_BATCH, 3, cfg.INPUT.MAX_SIZE_TRAIN, cfg.INPUT.MAX_SIZE_TRAIN)

    def bare(network: Detector, images: Tensor, dtype: torch.dtype) -> None:
        with using("reference"), torch.autocast(device.type, dtype, dtype != torch.float32):
            outputs = network.decode(network.features(images), shape[2:])
        torch.autograd.backward(outputs, [x.detach() for x in outputs])
        network.zero_grad()

    passes: dict[str, Callable[[], None]] = {}
    for memory_format in (torch.channels_last, torch.contiguous_format):
        network = build_detector(cfg).to(memory_format=memory_format)  # type: ignore[call-overload]
        images = 255 * torch.rand(shape, device=device).contiguous(memory_format=memory_format)
        for dtype in {torch.float32, trainer.step.dtype}:
            name = f"{dtype}, {memory_format}".replace("torch.", "")
            passes[name] = partial(bare, network, images, dtype)
            passes[name]()
    timings = take_turns(passes, rounds=3)
    return min(passes.items(), key=lambda item: timings[item[0]].seconds)


def inference_speed(trainer: Trainer, rounds: int) -> dict[str, Any]:
    """One image at a time, as `fsda predict` does, from its file to its boxes."""
    records = trainer.data.source[0].records[:_INFERENCE_IMAGES]
    files, images = cycle(records), cycle([read_image(record) for record in records])
    detector = trainer.step.average.model.folded().for_prediction(0.25)
    stages: Mapping[str, Callable[[], object]] = {
        "data": lambda: read_image(next(files)),
        "forward": lambda: detect_image(detector, next(images)),
    }
    stages["forward"]()
    timings = take_turns(stages, rounds)
    seconds = {name: timing.seconds for name, timing in timings.items()}
    spread = timings["forward"].spread
    return {"seconds": sum(seconds.values()), "spread": spread, "images": 1, "stages": seconds}
