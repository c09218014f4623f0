"""`fsda adapt`: the source stage, then each method on all the shots and on every fold's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from detectron2.utils import comm

from ..config import require
from ..data import Dataset
from ..data.commands import write_coco
from ..engine import RunData, locked_by_group, run_folder
from ..engine.initialization import initialize_detector
from ..engine.stages import Trained
from ..errors import UserError
from ..evaluation import Scores
from ..evidence import SOURCE_ONLY, START, Folds
from ..log import logger
from ..report import Section
from .chain import SHOTS_ONLY, SOURCE, TEACHER, AdaptationChain
from .conclusion import OUTPUTS, conclude, remove_reports
from .findings import Outcome

DEFAULT_FOLDS = 3
_BASELINES = "baselines"
_OUTPUTS = (*OUTPUTS, START, SOURCE, SHOTS_ONLY, TEACHER, _BASELINES, "folds-*")
_REMEDY = "Give --test, or labelled shots and --folds of 2 or more."


def run_adaptation(
    chain: AdaptationChain,
    method: str,
    compare: bool,
    folds: int | None,
    resume: bool,
    command: Section,
) -> dict[str, Scores]:
    """Returns the content of `results.json`. `command` tells the report how to repeat the run."""
    out = chain.stages.root
    if not (resume and run_folder.is_run(out / SOURCE)):
        run_folder.require_no_outputs(out, resume, _OUTPUTS)
    places = _places(chain, method, compare)
    steps = sum(map(chain.planned_steps, places))
    require(cfg := chain.source_config(), "DATASETS.TEST", len(cfg.DATASETS.TEST) < 2, "one set")
    data = RunData.load(cfg)
    division = None if method == SOURCE_ONLY else _divide(data, folds, out, places)
    fold_shots = division.training_shots() if division else []
    if compare and not (data.tests or fold_shots):
        raise UserError("--compare needs --test, or labelled shots to cross-validate on.")
    chain.later_steps = steps * (1 + len(fold_shots))
    if method != SOURCE_ONLY and (teacher := chain.teacher(data)):
        # Now, and not after minutes of training, is the time to find that its weights are missing.
        initialize_detector(teacher.source_config(), data.source)

    with locked_by_group(out):
        if not run_folder.trained_model(out).exists():
            remove_reports(out)  # they would be of a model that has been deleted
        rows = chain.source(data)
        source = rows[SOURCE_ONLY].model
        if chain.start_knows_the_classes(data):
            rows = chain.start(data) | rows
        for name, place in places.items():
            rows |= chain.adapt(name, source, data, place)
        if fold_shots:
            logger.info(f"\n{rows[method].model} is trained. Now estimating its gain.")
        fold_rows = _cross_validate(chain, places, source, data, fold_shots)
        if not comm.is_main_process():
            return {}
        cfg = chain.config(method, {"MODEL.WEIGHTS": rows[method].model})
        outcome = Outcome(
            cfg,
            method,
            rows,
            next(iter(data.tests), None),
            data.shots[0],
            _REMEDY,
            data.source[0],
            division,
            fold_rows,
        )
        models = {row: rows[row].model for row in (SOURCE_ONLY, method)}
        own = chain.methods.sections(cfg, models, data) if method != SOURCE_ONLY else []
        return conclude(outcome, out, "fsda adapt", own, command)


def _places(chain: AdaptationChain, method: str, compare: bool) -> dict[str, str]:
    """Each method's folder. A resumed run keeps its baselines, so results.json loses no row."""
    places = {name: f"{_BASELINES}/{name}" for name in chain.methods.baselines if name != method}
    kept = {n: place for n, place in places.items() if (chain.stages.root / place).exists()}
    return {method: "."} | (places if compare else kept)


def _divide(data: RunData, folds: int | None, out: Path, places: Mapping[str, str]) -> Folds | None:
    """By default only without a test set, or as the resumed run did."""
    if folds is not None and (folds < 0 or folds == 1):
        raise UserError(f"--folds must be 2 or more, or 0 for no estimate, not {folds}.")
    names = (path.name.removeprefix("folds-") for path in out.glob("folds-*"))
    earlier = list(map(int, filter(str.isdecimal, names)))
    if folds is None:
        folds = max(earlier, default=0 if data.tests else DEFAULT_FOLDS)
    elif folds == 0:  # no fold trains, but an estimate that is there holds, and so its threshold
        last_models = [Path(place, run_folder.FINAL_MODEL) for place in places.values()]
        whole = (k for k in earlier if all((out / _fold(k, k) / m).exists() for m in last_models))
        folds = max(whole, default=0)
    shots = data.shots[0]
    return Folds.divide(shots, folds) if folds and shots.scored_counts() else None


def _cross_validate(
    chain: AdaptationChain,
    places: Mapping[str, str],
    source: Path,
    data: RunData,
    fold_shots: Sequence[Dataset],
) -> list[dict[str, Trained]]:
    fold_rows: list[dict[str, Trained]] = []
    for number, shots in enumerate(fold_shots, start=1):
        logger.info(f"\nFold {number} of {len(fold_shots)}")
        fold = _fold(number, len(fold_shots))
        file = chain.stages.root / fold / "shots.json"
        if comm.is_main_process():
            write_coco(shots, file)
        flags: dict[str, Any] = {"DATASETS.SHOTS": [str(file)], "DATASETS.TEST": []}
        sets = replace(data, shots=[shots], tests=[])
        fold_rows.append({})
        for name, place in places.items():
            fold_rows[-1] |= chain.adapt(name, source, sets, place, flags, fold)
    return fold_rows


def _fold(number: int, count: int) -> Path:
    return Path(f"folds-{count}", str(number))
