"""`fsda adapt`: the source stage, the method and its baselines, as runs of the one trainer."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from detectron2.utils import comm

from fsda_core.data import Dataset
from fsda_core.data.commands import write_coco
from fsda_core.engine import RunData, locked_by_group, run_folder
from fsda_core.errors import UserError
from fsda_core.evaluation import Scores
from fsda_core.evidence import SOURCE_ONLY, Folds
from fsda_core.log import logger
from fsda_core.report import BEFORE_AFTER, REPORT, RESULTS
from fsda_core.report.sections import command_section

from .reporting import VERDICT, Outcome, report
from .schedule import FOLDERS, Schedule, Trained, methods_to_run
from .stages import data_flags, source_flags

DEFAULT_FOLDS = 3
_OUTPUTS = (*run_folder.OUTPUTS, *FOLDERS, "folds-*", RESULTS, VERDICT, REPORT, BEFORE_AFTER)


def adapt(
    source: str | Path,
    shots: str | Path,
    out: str | Path,
    *,
    test: str | Path | None = None,
    unlabelled: str | Path | None = None,
    weights: str | Path | None = None,
    source_model: str | Path | None = None,
    method: str = "asyfod",
    compare: bool = False,
    class_map: str | Path | None = None,
    size: int | None = None,
    source_steps: int | None = None,
    steps: int | None = None,
    folds: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    overrides: Sequence[Any] = (),
) -> dict[str, Scores]:
    """
    Train a source detector, or take one, and adapt it to the shots. The arguments are the flags of
    `fsda adapt`; `overrides` are its KEY VALUE pairs, which apply to every stage.

    Returns:
        The content of `results.json`: each method's scores on `test` or, without it, their
        estimates. Empty if there are neither.
    """
    flags = {name: value for name, value in locals().items() if name != "overrides"}
    out = Path(out).expanduser()
    if not (resume and run_folder.is_run(out / "source")):
        run_folder.require_no_outputs(out, resume, _OUTPUTS)
    shared = data_flags(source, shots, test, unlabelled, class_map)
    shared |= {"INPUT.MAX_SIZE_TRAIN": size, "SEED": seed}
    start = source_flags(weights, source_model, source_steps)
    methods = methods_to_run(method, compare, out)
    schedule = Schedule(out, methods, shared, start, steps, overrides, resume)

    data = RunData.load(schedule.source_cfg)
    division = None if method == SOURCE_ONLY else _divide(data, folds, out)
    fold_shots = division.training_shots() if division else []
    if compare and not (data.tests or fold_shots):
        raise UserError("--compare needs --test, or labelled shots to cross-validate on.")

    with locked_by_group(out):
        runs = schedule.train_source(data, later_rounds=1 + len(fold_shots))
        runs |= schedule.adapt(out, data, later_rounds=len(fold_shots))
        fold_runs = _cross_validate(schedule, data, fold_shots, out)
        if not comm.is_main_process():
            return {}
        cfg = schedule.config(method, {"MODEL.WEIGHTS": out / run_folder.FINAL_MODEL})
        outcome = Outcome(cfg, data, method, runs, division, fold_runs)
        return report(outcome, out, command_section("fsda adapt", flags, overrides))


def _divide(data: RunData, folds: int | None, out: Path) -> Folds | None:
    """By default only without a test set, or as the resumed run did."""
    if folds is not None and (folds < 0 or folds == 1):
        raise UserError(f"--folds must be 2 or more, or 0 for no estimate, not {folds}.")
    if folds is None:
        earlier = (path.name.removeprefix("folds-") for path in out.glob("folds-*"))
        default = 0 if data.tests else DEFAULT_FOLDS
        folds = max(map(int, filter(str.isdecimal, earlier)), default=default)
    shots = data.shots[0]
    return Folds.divide(shots, folds) if folds and shots.scored_counts() else None


def _cross_validate(
    schedule: Schedule, data: RunData, fold_shots: Sequence[Dataset], out: Path
) -> list[dict[str, Trained]]:
    if count := len(fold_shots):
        logger.info(f"\n{out / run_folder.FINAL_MODEL} is ready. Now estimating its gain.")
    runs = []
    for number, shots in enumerate(fold_shots, start=1):
        folder = out / f"folds-{count}" / str(number)
        if comm.is_main_process():
            write_coco(shots, folder / "shots.json")
        flags = {"DATASETS.SHOTS": [str(folder / "shots.json")], "DATASETS.TEST": []}
        sets = replace(data, shots=[shots], tests=[])
        logger.info(f"\nFold {number} of {count}")
        runs.append(schedule.adapt(folder, sets, count - number, flags))
    return runs
