"""YOLOv5n's and AsyFOD's part of `fsda benchmark speed`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fsda_core.benchmark.detector import TimedSteps, fastest_bare_pass, inference_speed
from fsda_core.benchmark.timing import take_turns
from fsda_core.benchmark.training_peer import ultralytics_speed

from .config import method_config_file
from .trainer import AsyFODTrainer

_METHODS = ("source-only", "joint", "asyfod")


def measure_speed(
    settings: Sequence[Any], weights: Path | None, rounds: int, peer: bool = False
) -> tuple[dict[str, Any], dict[str, float]]:
    """
    Args:
        settings: `KEY VALUE` pairs, with the data and an unused `OUTPUT_DIR`.
        weights: a checkpoint to start from; by default a random YOLOv5n.
        peer: also time Ultralytics' trainer.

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
    timings = take_turns({**steps, "bare": bare}, rounds)

    rows = {f"YOLOv5 step, {name}": step.report(timings[name]) for name, step in steps.items()}
    seconds = {name: row["seconds"] for name, row in zip(steps, rows.values(), strict=True)}
    cfg, seconds["bare"] = trainers["joint"].cfg, timings["bare"].seconds
    row = {**timings["bare"]._asdict(), "images": cfg.SOLVER.IMS_PER_BATCH, "stages": {}}
    rows[f"YOLOv5 bare pass, {bare_name}"] = row
    rows["YOLOv5 inference"] = inference_speed(trainers["joint"], rounds)
    pairs = [("source-only", "bare"), ("asyfod", "bare"), ("asyfod", "joint")]
    if peer:
        rows["Ultralytics step"] = row = ultralytics_speed(cfg, trainers["joint"].data.source[0])
        seconds["Ultralytics"] = row["seconds"]
        pairs.append(("Ultralytics", "joint"))
    return rows, {f"{a} / {b}": seconds[a] / seconds[b] for a, b in pairs}
