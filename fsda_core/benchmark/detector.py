"""A detector's part of `fsda benchmark speed`."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from itertools import cycle
from typing import Any

import torch
from detectron2.utils.events import EventStorage
from torch import Tensor

from ..data.images import read_image
from ..engine import Trainer
from ..evaluation import detect_image
from ..modeling import YOLOv5, build_detector
from ..modeling.fusion import fold_batch_norms
from ..ops.native import using
from .timing import Timing, seconds_of, take_turns

_WARM_UP_BATCHES, _WARM_UP_STEPS = 60, 3  # the batches fill the cache of decoded images
_INFERENCE_IMAGES = 32


class TimedSteps:
    """Each call is a real step of `trainer`, whose stages it times. It writes nothing."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.storage = trainer, EventStorage()
        self.batches = trainer.stream_batches()
        self.seconds: dict[str, list[float]] = defaultdict(list)
        for _ in range(_WARM_UP_BATCHES):
            next(self.batches)
        for _ in range(_WARM_UP_STEPS):
            self()
        self.seconds.clear()

    def __call__(self) -> None:
        step = self.trainer.step
        results: list[Any] = []
        stages: dict[str, Callable[[], object]] = {
            "data": lambda: results.append(next(self.batches)),
            "forward": lambda: results.append(step.forward(results.pop())),
            "backward": lambda: step.backward(results.pop()),
            "optimiser": partial(step.descend, self.storage.iter),
            "average": partial(step.average.update, self.storage.iter + 1),
        }
        with self.storage:
            for name, stage in stages.items():
                self.seconds[name].append(seconds_of(stage))
        self.storage.step()

    def report(self, timing: Timing) -> dict[str, Any]:
        return {
            "seconds": timing.seconds,
            "spread": timing.spread,
            "images": self.trainer.cfg.SOLVER.IMS_PER_BATCH,
            "stages": {name: Timing.of(times).seconds for name, times in self.seconds.items()},
        }


def fastest_bare_pass(trainer: Trainer) -> tuple[str, Callable[[], None]]:
    """
    A YOLOv5's forward and backward pass in plain eager torch, on a ready batch and without a loss,
    in the precision and memory format that are fastest here.
    """
    cfg, device = trainer.cfg, trainer.detector.device
    shape = (cfg.SOLVER.IMS_PER_BATCH, 3, cfg.INPUT.MAX_SIZE_TRAIN, cfg.INPUT.MAX_SIZE_TRAIN)

    def bare(network: Any, images: Tensor, dtype: torch.dtype) -> None:
        with using("reference"), torch.autocast(device.type, dtype, dtype != torch.float32):
            pyramid = network.neck(network.backbone(images))
            logits = [layer(x) for layer, x in zip(network.head.predictors, pyramid, strict=True)]
        torch.autograd.backward(logits, [x.detach() for x in logits])
        network.zero_grad()

    passes: dict[str, Callable[[], None]] = {}
    for memory_format in (torch.channels_last, torch.contiguous_format):
        network = build_detector(cfg).to(memory_format=memory_format)  # type: ignore[call-overload]
        assert isinstance(network, YOLOv5)
        images = torch.rand(shape, device=device).contiguous(memory_format=memory_format)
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
    detector = fold_batch_norms(trainer.step.average.model).for_prediction(0.25)
    stages: Mapping[str, Callable[[], object]] = {
        "data": lambda: read_image(next(files)),
        "forward": lambda: detect_image(trainer.cfg, detector, next(images)),
    }
    stages["forward"]()
    timings = take_turns(stages, rounds)
    seconds = {name: timing.seconds for name, timing in timings.items()}
    spread = timings["forward"].spread
    return {"seconds": sum(seconds.values()), "spread": spread, "images": 1, "stages": seconds}
