"""`fsda adapt`: the core's stages, with AsyFOD and its baselines as the methods."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from fsda_core.adaptation import AdaptationChain, Methods, data_flags, kept_settings, run_adaptation
from fsda_core.engine import RunData
from fsda_core.engine.stages import Stages
from fsda_core.errors import UserError
from fsda_core.evaluation import Scores
from fsda_core.modeling import dinov2
from fsda_core.report import Section
from fsda_core.report.sections import command_section

from .config import method_config_file
from .trainer import AsyFODTrainer
from .views import instance_sections


def _sections(cfg: CfgNode, models: Mapping[str, Path], data: RunData) -> list[Section]:
    unseen = next(iter(data.tests), None)
    return instance_sections(cfg, models, data.source[0], data.shots[0], unseen)


METHODS = Methods(
    AsyFODTrainer,
    method_config_file,
    default="asyfod",
    baselines=("finetune", "joint", "acrofod"),
    starts={
        **dinov2.STARTS,
        "imagenet": {"MODEL.WEIGHTS": ""},
        "scratch": {"MODEL.BACKBONE.NAME": "build_yolov5_backbone"},
    },
    sections=_sections,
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
    teacher: str = "auto",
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
    shared = data_flags(source, shots, test, unlabelled, class_map)
    shared |= {"INPUT.MAX_SIZE_TRAIN": size, "SEED": seed}
    if teacher not in ("auto", "none"):
        raise UserError(f"--teacher must be auto or none, not {teacher!r}.")
    shared |= {"TEACHER.START": ""} if teacher == "none" else {}
    stages = Stages(Path(out).expanduser())
    kept = kept_settings(stages.root, bool(weights or source_model)) if resume else []
    start = METHODS.start_flags(weights, source_model, source_steps, [*kept, *overrides])
    chain = AdaptationChain(METHODS, stages, [*kept, *overrides], shared, start, steps)
    command = command_section("fsda adapt", flags, overrides)
    return run_adaptation(chain, method, compare, folds, resume, command)
