"""`fsda adapt`: the source stage, the method and its baselines, as runs of the one trainer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from fsda_core.checkpoint import read_checkpoint
from fsda_core.engine import RunData, locked_by_group, run_folder
from fsda_core.errors import UserError
from fsda_core.evaluation import Scores
from fsda_core.files import write_json
from fsda_core.log import logger
from fsda_core.report import save_before_after, score_table

from .config import method_config_file
from .trainer import AsyFODTrainer

SOURCE_ONLY = "source-only"
BASELINES = ("finetune", "joint", "acrofod")
_OUTPUTS = (*run_folder.OUTPUTS, "source", "baselines", "results.json", "before_after.jpg")
# A run that takes no step only saves its source model in our format, and scores it.
_UNCHANGED: dict[str, Any] = {"MODEL.FROM_SOURCE_MODEL": True, "SOLVER.MAX_ITER": 0}


def adapt(
    source: str | Path,
    shots: str | Path,
    out: str | Path,
    *,
    test: str | Path | None = None,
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
    shared = {
        "DATASETS.TRAIN": [str(source)],
        "DATASETS.SHOTS": [str(shots)],
        "DATASETS.TEST": None if test is None else [str(test)],
        "DATASETS.CLASS_MAP": class_map,
        "INPUT.MAX_SIZE_TRAIN": size,
        "SEED": seed,
    }

    def config(name: str, settings: dict[str, Any]) -> CfgNode:
        given = {key: value for key, value in (shared | settings).items() if value is not None}
        flags = [item for pair in given.items() for item in pair]
        return AsyFODTrainer.load_config(method_config_file(name), overrides, flags)

    source_start = _source_start(weights, source_model, source_steps)
    source_cfg = config(SOURCE_ONLY, {"OUTPUT_DIR": out / "source", **source_start})
    if compare and not source_cfg.DATASETS.TEST:
        raise UserError("--compare needs --test: there is nothing else to compare the methods on.")
    folders = {method: out}
    for name in BASELINES:
        # A resumed run keeps the baselines that it has, so that results.json loses no row.
        if name != method and (compare or (out / "baselines" / name).exists()):
            folders[name] = out / "baselines" / name
    stages: dict[str, dict[str, Any]] = {
        name: {"OUTPUT_DIR": folder, "SOLVER.MAX_ITER": steps}
        | (_UNCHANGED if name == SOURCE_ONLY else {})
        for name, folder in folders.items()
    }
    # Loading the later configs now also finds their mistakes before the source stage trains.
    steps_to_come = [config(name, settings).SOLVER.MAX_ITER for name, settings in stages.items()]
    data = RunData.load(source_cfg)
    results: dict[str, Scores] = {}

    def run(name: str, cfg: CfgNode) -> None:
        logger.info(f"\n{name}")
        scores = AsyFODTrainer(cfg, resume, data).run(later_steps=sum(steps_to_come))
        if scores:
            results[name] = next(iter(scores.values()))

    with locked_by_group(out):
        run(SOURCE_ONLY, source_cfg)
        before, after = out / "source" / run_folder.FINAL_MODEL, out / run_folder.FINAL_MODEL
        if not all(comm.all_gather(before.exists())):
            raise UserError(f"The stages share files, so every machine must see the same {out}.")
        for name, settings in stages.items():
            steps_to_come.pop(0)
            run(name, config(name, {**settings, "MODEL.WEIGHTS": before}))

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


def _source_start(
    weights: str | Path | None, source_model: str | Path | None, source_steps: int | None
) -> dict[str, Any]:
    if "" in (weights, source_model):
        raise UserError("--weights or --source-model is empty. Give a file, or leave the flag out.")
    if source_model is not None:
        if weights is not None or source_steps is not None:
            raise UserError(
                "--source-model skips source training, so --weights and --source-steps cannot "
                "apply. Leave out one or the others."
            )
        _require_yolo(source_model)
        return {"MODEL.WEIGHTS": source_model, **_UNCHANGED}
    if weights == "scratch":
        return {"MODEL.BACKBONE.NAME": "build_yolov5_backbone", "SOLVER.MAX_ITER": source_steps}
    if weights is not None:
        _require_yolo(weights)
    return {"MODEL.WEIGHTS": weights, "SOLVER.MAX_ITER": source_steps}


def _require_yolo(file: str | Path) -> None:
    if (
        kind := read_checkpoint(file).settings.get("MODEL.META_ARCHITECTURE", "YOLOv5")
    ) != "YOLOv5":
        raise UserError(
            f"{file} is a detector of the kind {kind}, and `fsda adapt` trains YOLOv5. Leave the "
            "file out, or adapt it with `fsda factory run`."
        )
