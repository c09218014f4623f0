"""`fsda adapt`: the source stage, the method and its baselines, as runs of the one trainer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from detectron2.config import CfgNode
from detectron2.utils import comm

from fsda_core.engine import RunData, locked_by_group, run_folder
from fsda_core.errors import UserError
from fsda_core.evaluation import Scores
from fsda_core.files import write_json
from fsda_core.log import logger
from fsda_core.report import SOURCE_ONLY, save_before_after, score_table

from .stages import UNCHANGED, data_flags, source_flags, stage_config
from .trainer import AsyFODTrainer

BASELINES = ("finetune", "joint", "acrofod")
_SHOTS_ONLY = "shots-only"
_OUTPUTS = (
    *run_folder.OUTPUTS,
    *("source", _SHOTS_ONLY, "baselines", "results.json", "before_after.jpg"),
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
    seed: int | None = None,
    resume: bool = False,
    overrides: Sequence[Any] = (),
) -> dict[str, Scores]:
    """
    Train a source detector, or take one, and adapt it to the shots. The arguments are the flags of
    `fsda adapt`; `overrides` are its KEY VALUE pairs, which apply to every stage.

    Returns:
        Each method's scores on `test`, as in `results.json`. Empty without `test`.
    """
    out = Path(out).expanduser()
    if not (resume and run_folder.is_run(out / "source")):
        run_folder.require_no_outputs(out, resume, _OUTPUTS)
    shared = data_flags(source, shots, test, unlabelled, class_map)
    shared |= {"INPUT.MAX_SIZE_TRAIN": size, "SEED": seed}

    def config(name: str, flags: dict[str, Any]) -> CfgNode:
        return stage_config(name, shared | flags, overrides)

    source_start = source_flags(weights, source_model, source_steps)
    source_cfg = config(SOURCE_ONLY, {"OUTPUT_DIR": out / "source", **source_start})
    if compare and not source_cfg.DATASETS.TEST:
        raise UserError("--compare needs --test: there is nothing else to compare the methods on.")
    folders = {method: out}
    for name in BASELINES:
        # A resumed run keeps the baselines that it has, so that results.json loses no row.
        if name != method and (compare or (out / "baselines" / name).exists()):
            folders[name] = out / "baselines" / name
    before, after = out / "source" / run_folder.FINAL_MODEL, out / run_folder.FINAL_MODEL
    stages = [
        stage
        for name, folder in folders.items()
        for stage in _stages(name, folder, before, steps, bool(source_cfg.DATASETS.UNLABELLED))
    ]
    # Loading the later configs now also finds their mistakes before the source stage trains.
    steps_to_come = [config(stage.method, stage.flags).SOLVER.MAX_ITER for stage in stages]
    data = RunData.load(source_cfg)
    results: dict[str, Scores] = {}

    def run(name: str, cfg: CfgNode) -> None:
        logger.info(f"\n{name}")
        scores = AsyFODTrainer(cfg, resume, data).run(later_steps=sum(steps_to_come))
        if scores:
            results[name] = next(iter(scores.values()))

    with locked_by_group(out):
        run(SOURCE_ONLY, source_cfg)
        if not all(comm.all_gather(before.exists())):
            raise UserError(f"The stages share files, so every machine must see the same {out}.")
        for stage in stages:
            steps_to_come.pop(0)
            run(stage.row, config(stage.method, {**stage.flags, "MODEL.WEIGHTS": stage.start}))

        if comm.is_main_process():
            if results:
                write_json(out / "results.json", results, indent=2)
            models = {SOURCE_ONLY: before, method: after}
            shown = (data.tests or data.shots)[0]
            save_before_after(
                models,
                shown,
                config(SOURCE_ONLY, {"MODEL.WEIGHTS": after}),
                out / "before_after.jpg",
            )
            table = score_table(results, SOURCE_ONLY) if results else "No --test, so no scores."
            logger.info(f"\n{table}\n\nModel:    {after}\nPictures: {out / 'before_after.jpg'}")
    return results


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
