"""The configs of the source stage and of adaptation, as `fsda adapt`'s flags give them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from fsda_core.checkpoint import read_checkpoint
from fsda_core.config import as_overrides
from fsda_core.errors import UserError

from .config import method_config_file
from .trainer import AsyFODTrainer

# A run that takes no step only saves its source model in our format, and scores it.
UNCHANGED: dict[str, Any] = {"MODEL.FROM_SOURCE_MODEL": True, "SOLVER.MAX_ITER": 0}


def stage_config(method: str, flags: Mapping[str, Any], *overrides: Sequence[Any]) -> CfgNode:
    """A method's config, then `KEY VALUE` pairs, then the `flags` that are not None."""
    return AsyFODTrainer.load_config(method_config_file(method), *overrides, as_overrides(flags))


def data_flags(
    source: str | Path,
    shots: str | Path,
    test: str | Path | None,
    unlabelled: str | Path | None,
    class_map: str | Path | None,
) -> dict[str, Any]:
    sets = {"TRAIN": source, "SHOTS": shots, "TEST": test, "UNLABELLED": unlabelled}
    flags = {f"DATASETS.{key}": [str(data)] for key, data in sets.items() if data is not None}
    return {**flags, "DATASETS.CLASS_MAP": class_map}


def source_flags(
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
        return {"MODEL.WEIGHTS": source_model, **UNCHANGED}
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
