"""`fsda adapt`: the source stage, the method and its baselines, as runs of the one trainer."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from detectron2.config import CfgNode
from detectron2.utils import comm

from fsda_core.data.commands import write_coco
from fsda_core.engine import RunData, locked_by_group, run_folder
from fsda_core.errors import UserError
from fsda_core.evaluation import Scores
from fsda_core.evidence import SOURCE_ONLY, Folds
from fsda_core.log import logger
from fsda_core.report import BEFORE_AFTER, REPORT, RESULTS
from fsda_core.report.sections import command_section

from .reporting import VERDICT, Outcome, report
from .stages import UNCHANGED, data_flags, source_flags, stage_config
from .trainer import AsyFODTrainer

BASELINES = ("finetune", "joint", "acrofod")
DEFAULT_FOLDS = 4
_SHOTS_ONLY = "shots-only"
_OUTPUTS = (
    *run_folder.OUTPUTS,
    *("source", _SHOTS_ONLY, "baselines", "folds-*", RESULTS, VERDICT, REPORT, BEFORE_AFTER),
)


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

    def config(name: str, flags: dict[str, Any]) -> CfgNode:
        return stage_config(name, shared | flags, overrides)

    source_start = source_flags(weights, source_model, source_steps)
    source_cfg = config(SOURCE_ONLY, {"OUTPUT_DIR": out / "source", **source_start})
    rows = [method]
    # A resumed run keeps the baselines that it has, so that results.json loses no row.
    rows += [n for n in BASELINES if n != method and (compare or (out / "baselines" / n).exists())]
    before = out / "source" / run_folder.FINAL_MODEL

    def stages_in(folder: Path) -> list[_Stage]:
        folders = [folder, *(folder / "baselines" / name for name in rows[1:])]
        two_stages = bool(source_cfg.DATASETS.UNLABELLED)
        pairs = zip(rows, folders, strict=True)
        return [
            stage for row, own in pairs for stage in _stages(row, own, before, steps, two_stages)
        ]

    # Loading the later configs now also finds their mistakes before the source stage trains.
    steps_to_come = [config(stage.method, stage.flags).SOLVER.MAX_ITER for stage in stages_in(out)]
    data = RunData.load(source_cfg)
    division = None if method == SOURCE_ONLY else _divide(data, folds, out)
    fold_shots = division.training_shots() if division else []
    if compare and not (data.tests or fold_shots):
        raise UserError("--compare needs --test, or labelled shots to cross-validate on.")
    steps_to_come *= 1 + len(fold_shots)
    scores: dict[str, Scores] = {}

    def run(name: str, cfg: CfgNode, sets: RunData) -> None:
        logger.info(f"\n{name}")
        if found := AsyFODTrainer(cfg, resume, sets).run(later_steps=sum(steps_to_come)):
            scores[name] = next(iter(found.values()))

    def run_stages(folder: Path, sets: RunData, prefix: str = "", **own: Any) -> dict[str, Path]:
        for stage in (stages := stages_in(folder)):
            steps_to_come.pop(0)
            cfg = config(stage.method, {**stage.flags, **own, "MODEL.WEIGHTS": stage.start})
            run(prefix + stage.row, cfg, sets)
        return {stage.row: stage.flags["OUTPUT_DIR"] for stage in stages}

    with locked_by_group(out):
        run(SOURCE_ONLY, source_cfg, data)
        if not all(comm.all_gather(before.exists())):
            raise UserError(f"The stages share files, so every machine must see the same {out}.")
        runs, fold_runs = {SOURCE_ONLY: before.parent, **run_stages(out, data)}, []
        if fold_shots:
            logger.info(f"\n{out / run_folder.FINAL_MODEL} is ready. Now estimating its gain.")
        for number, kept in enumerate(fold_shots, start=1):
            folder = out / f"folds-{len(fold_shots)}" / str(number)
            if comm.is_main_process():
                write_coco(kept, folder / "shots.json")
            own = {"DATASETS.SHOTS": [str(folder / "shots.json")], "DATASETS.TEST": []}
            sets, prefix = replace(data, shots=[kept], tests=[]), f"fold {number}: "
            fold_runs.append(run_stages(folder, sets, prefix, **own))

        if not comm.is_main_process():
            return {}
        cfg = config(method, {"MODEL.WEIGHTS": out / run_folder.FINAL_MODEL})
        outcome = Outcome(cfg, data, method, runs, scores, division, fold_runs)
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


class _Stage(NamedTuple):
    row: str  # in results.json
    method: str
    start: Path
    flags: dict[str, Any]


def _stages(
    method: str, folder: Path, source_model: Path, steps: int | None, unlabelled: bool
) -> list[_Stage]:
    flags = {"OUTPUT_DIR": folder, "SOLVER.MAX_ITER": steps}
    if method == SOURCE_ONLY:
        return [_Stage(method, method, source_model, flags | UNCHANGED)]
    if not unlabelled:
        return [_Stage(method, method, source_model, flags)]
    # The source model would be a poor teacher, so the shots come first.
    first = flags | {"OUTPUT_DIR": folder / _SHOTS_ONLY, "DATASETS.UNLABELLED": []}
    return [
        _Stage(f"{method}, {_SHOTS_ONLY}", method, source_model, first),
        _Stage(method, method, folder / _SHOTS_ONLY / run_folder.FINAL_MODEL, flags),
    ]
