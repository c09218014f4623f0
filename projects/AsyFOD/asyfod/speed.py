"""YOLOv5n's and AsyFOD's part of `fsda benchmark speed`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.utils.events import EventStorage

from fsda_core.benchmark.detector import TimedSteps, fastest_bare_pass, inference_speed
from fsda_core.benchmark.timing import take_turns

from .config import method_config_file
from .meta_arch import AsyFOD
from .trainer import AsyFODTrainer

_METHODS = ("source-only", "joint", "asyfod")


def measure_speed(
    settings: Sequence[Any], weights: Path | None, rounds: int
) -> tuple[dict[str, Any], dict[str, float]]:
    """
    Args:
        settings: `KEY VALUE` pairs, with the data and an unused `OUTPUT_DIR`.
        weights: a checkpoint to start from; by default a random YOLOv5n.

    Returns:
        The rows of the speed table, and ratios between them.
    """
    start = (
        ["MODEL.WEIGHTS", weights] if weights else ["MODEL.BACKBONE.NAME", "build_yolov5_backbone"]
    )
    start += ["MODEL.FROM_SOURCE_MODEL", False]
    trainers = {
        name: AsyFODTrainer(AsyFODTrainer.load_config(method_config_file(name), start, settings))
        for name in _METHODS
    }
    steps = {name: TimedSteps(trainer) for name, trainer in trainers.items()}
    bare_name, bare = fastest_bare_pass(trainers["joint"])
    timings = take_turns({**steps, "bare": bare, "ops": _ops_of(steps["asyfod"])}, rounds)

    rows = {f"YOLOv5 step, {name}": step.report(timings[name]) for name, step in steps.items()}
    rows[f"YOLOv5 bare pass, {bare_name}"] = steps["joint"].report(timings["bare"]) | {"stages": {}}
    rows["YOLOv5 inference"] = inference_speed(trainers["joint"], rounds)
    pairs = [("source-only", "bare"), ("asyfod", "bare"), ("asyfod", "joint"), ("ops", "asyfod")]
    return rows, {f"{a} / {b}": timings[a].seconds / timings[b].seconds for a, b in pairs}


def _ops_of(steps: TimedSteps) -> Callable[[], None]:
    """Pooling, division, masking and alignment on a batch of the run, forward and backward."""
    model, batch = steps.trainer.model, next(steps.batches)
    assert isinstance(model, AsyFOD) and model.embedder is not None
    embedder = model.embedder
    instances = [inputs["instances"] for inputs in batch]
    with torch.no_grad():
        projected = embedder.projection(model.detector.extract_features(batch)[model.in_feature])
    projected.requires_grad_()

    def ops() -> None:
        with EventStorage():
            torch.autograd.grad(
                model.adapt(embedder.pool(projected, instances), instances), projected
            )

    ops()
    return ops
