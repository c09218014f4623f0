"""Working through the runs of plans, whichever command they are of."""

import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode

from ..checkpoint import read_checkpoint
from ..config.machine import training_dtype
from ..data import Dataset
from ..data.dataset import Record
from ..engine import Predictor
from ..engine.stages import Stages, Trained
from ..errors import UserError, some_of
from ..files import locked, require_unused, write_json, write_text
from ..inference import detect_records
from ..log import logger
from ..parsing import read_json, read_lines
from .accuracy_table import FORMAT_VERSION, accuracy_table
from .plan import Plan
from .timing import describe_machine

_RUNS = "benchmark-runs"
_TIMED_IMAGES = 48


@dataclass(frozen=True)
class Run:
    """
    Attributes:
        place: its `pair`, `shot_set`, `row`, `method` and perhaps `seed`.
        result: trains and scores, as far as that has not been done. See :func:`run_result`.
    """

    place: dict[str, Any]
    settings: Sequence[str]
    shots: Sequence[Record]
    test: Dataset
    result: Callable[[], dict[str, Any]]


# Checks a plan's data and settings, and lists its runs, which work in the given folder.
RunLister = Callable[[Plan, Path], Iterable[Run]]


def run_plans(plans: Sequence[Plan], out: Path, commands: Mapping[str, RunLister]) -> None:
    """
    Write each plan's raw results and table into `out`, after every run. Runs that are there
    already, of whichever plan, are not repeated.
    """
    if len({plan.name for plan in plans}) < len(plans):
        raise UserError("Two plans have one file name, and so would their results. Rename one.")
    if not (out / _RUNS).is_dir():
        outputs = [f"{plan.name}.{suffix}" for plan in plans for suffix in ("json", "md")]
        require_unused(out, outputs, "It is not a benchmark's folder: choose another.")
    with locked(out):
        (out / _RUNS).mkdir(exist_ok=True)
        logger.info("Checking the data and the settings of every run.")
        listed = [(plan, list(commands[plan.command](plan, out / _RUNS))) for plan in plans]
        for plan, runs in listed:
            for run in runs:
                _require_score(plan, run.test)
        for plan, runs in listed:
            _run_plan(plan, runs, out)


def run_result(stages: Stages, cfg: CfgNode, trained: Trained) -> dict[str, Any]:
    """What the raw results say of a model. It is a stage, so the machine stays the first one."""
    run = trained.model.parent if trained.model.is_relative_to(stages.root) else None
    scores = {key: round(value, 3) for key, value in (trained.scores or {}).items()}
    inputs = {"scores": scores, "folder": run and run.name}

    def work(folder: Path) -> None:
        machine = describe_machine(torch.device(cfg.MODEL.DEVICE))
        result = {
            "seconds": round(_training_seconds(run), 1) if run else 0.0,
            "machine": f"{machine}, {str(training_dtype(cfg)).removeprefix('torch.')}",
        }
        write_json(folder / "result.json", inputs | result)

    return read_json(stages.run("result", inputs, "result.json", work))


def size_and_speed(stages: Stages, model: Path, test: Dataset, cfg: CfgNode) -> dict[str, Any]:
    """Of predicting on some of the test set's files. Models of one kind and scale share it."""
    checkpoint = read_checkpoint(model)
    records = test.records[:: max(1, len(test.records) // _TIMED_IMAGES)][:_TIMED_IMAGES]
    inputs = checkpoint.settings | {"test set": test.digest()}

    def work(folder: Path) -> None:
        detector = Predictor(model, overrides=["MODEL.DEVICE", cfg.MODEL.DEVICE]).detector
        detect_records(detector, records[:4])
        start = time.perf_counter()
        detect_records(detector, records)
        speed = len(records) / (time.perf_counter() - start)
        result = {"megabytes": model.stat().st_size / 1e6, "images_a_second": speed}
        write_json(folder / "speed.json", {key: round(x, 1) for key, x in result.items()})

    return read_json(stages.run("speed", inputs, "speed.json", work))


def _require_score(plan: Plan, test: Dataset) -> None:
    classes = list(test.scored_counts())
    of_classes = (f"{kind}-{name}" for kind in ("AP", "AP50", "VOC07") for name in classes)
    if plan.score not in ("AP", "AP50", "AP75", "VOC07", *of_classes):
        raise UserError(
            f"{plan.name}: {test.name} has no score {plan.score}. Choose AP, AP50, AP75 or VOC07, "
            f"or one class's, as in AP50-{classes[0]}. Its classes are {some_of(classes)}."
        )


def _run_plan(plan: Plan, runs: Sequence[Run], out: Path) -> None:
    done: list[dict[str, Any]] = []
    results = {
        "format_version": FORMAT_VERSION,
        "command": plan.command,
        "score": plan.score,
        "reference": plan.reference,
        "weights": plan.weights and Path(plan.weights).name,
        "size": plan.size,
        "source_steps": plan.source_steps,
        "steps": plan.steps,
        "runs": done,
    }
    for number, run in enumerate(runs, start=1):
        place = ", ".join(
            f"{key.replace('_', ' ')} {value}"
            for key, value in run.place.items()
            if key != "method"
        )
        logger.info(f"\n{plan.name}, run {number} of {len(runs)}: {place}")
        inputs = {
            "settings": " ".join(run.settings),
            "shots": " ".join(Path(record["file_name"]).name for record in run.shots),
            "test_images": len(run.test.records),
        }
        done.append(run.place | inputs | run.result())
        write_json(out / f"{plan.name}.json", results, indent=1)
        write_text(out / f"{plan.name}.md", accuracy_table(results) + "\n")
    logger.info(f"\n{accuracy_table(results)}\n\nRaw results: {out / plan.name}.json")


def _training_seconds(folder: Path) -> float:
    """From the steps' own times, so that interruptions do not count."""
    seconds, done, file = 0.0, 0, folder / "metrics.json"
    for _, line in read_lines(file) if file.exists() else ():
        if "time" in (metrics := json.loads(line)):
            seconds += metrics["time"] * (metrics["iteration"] + 1 - done)
            done = metrics["iteration"] + 1
    return seconds
