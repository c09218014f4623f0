"""The stages that adapt a detector: its start, the source stage, and a method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint import read_checkpoint
from ..config import as_overrides
from ..data.classes import missing_classes
from ..engine import RunData, Trainer
from ..engine.run_data import labelled_classes
from ..engine.stages import Stages, Trained
from ..errors import UserError
from ..evidence import SOURCE_ONLY, START
from ..log import logger
from ..report import Section

SOURCE, SHOTS_ONLY = "source", "shots-only"
# A run that takes no step only saves its model in our format, and scores it.
_UNCHANGED: dict[str, Any] = {"MODEL.FROM_SOURCE_MODEL": True, "SOLVER.MAX_ITER": 0}


@dataclass(frozen=True)
class Methods:
    """
    What a project brings.

    Attributes:
        config_file: of a method's name. That of `source-only` is the source stage's.
        baselines: the methods that `--compare` adds.
        starts: the settings of each name that `--weights` takes in the place of a file.
        sections: its own part of the report, from the models before and after, by their rows.
    """

    trainer: type[Trainer]
    config_file: Callable[[str], str]
    baselines: Sequence[str]
    starts: Mapping[str, Mapping[str, Any]]
    sections: Callable[[CfgNode, Mapping[str, Path], RunData], Sequence[Section]]

    def start_flags(
        self, weights: str | Path | None, source_model: str | Path | None, steps: int | None
    ) -> dict[str, Any]:
        """The source stage's own settings."""
        if "" in (weights, source_model):
            raise UserError("--weights or --source-model is empty. Give a file, or leave it out.")
        if source_model is None:
            start = self.starts.get(weights) if isinstance(weights, str) else None
            return {**(start or {"MODEL.WEIGHTS": weights}), "SOLVER.MAX_ITER": steps}
        if weights is not None or steps is not None:
            raise UserError(
                "--source-model skips source training, so --weights and --source-steps cannot "
                "apply. Leave out one or the others."
            )
        return {"MODEL.WEIGHTS": source_model, **_UNCHANGED}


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


@dataclass
class AdaptationChain:
    """
    Each stage returns its rows of `results.json`.

    Attributes:
        overrides: `KEY VALUE` pairs for every stage. `flags` win over them, unless they are None.
        start_flags: see :meth:`Methods.start_flags`.
        steps: of adaptation.
        later_steps: those of all methods that are still to run, for the estimate of the time left.
    """

    methods: Methods
    stages: Stages
    overrides: Sequence[Any]
    flags: Mapping[str, Any]
    start_flags: Mapping[str, Any]
    steps: int | None = None
    later_steps: int = 0

    def config(self, method: str, flags: Mapping[str, Any]) -> CfgNode:
        given = as_overrides({**self.flags, **flags})
        return self.methods.trainer.load_config(
            self.methods.config_file(method), self.overrides, given
        )

    def source_config(self) -> CfgNode:
        return self.config(SOURCE_ONLY, self.start_flags)

    def planned_config(self, method: str) -> CfgNode:
        """To find mistakes before anything trains. The start stands in for the source model."""
        return self.config(method, {**self.start_flags, **self._steps(method)})

    def planned_steps(self, method: str) -> int:
        cfg = self.planned_config(method)
        return cfg.SOLVER.MAX_ITER * (2 if cfg.DATASETS.UNLABELLED else 1)

    def source(self, data: RunData) -> dict[str, Trained]:
        trained = self._train(SOURCE, SOURCE_ONLY, self.source_config(), data)
        if not all(comm.all_gather(trained.model.exists())):
            raise UserError(
                f"The stages share files, so every machine must see the same {self.stages.root}."
            )
        return {SOURCE_ONLY: trained}

    def start_knows_the_classes(self, data: RunData) -> bool:
        """Whether `--weights` is a detector of all classes that are both taught and scored."""
        cfg = self.source_config()
        if not cfg.MODEL.WEIGHTS or self.start_flags.items() >= _UNCHANGED.items():
            return False
        known = read_checkpoint(cfg.MODEL.WEIGHTS).classes(cfg)
        taught = labelled_classes([*data.source, *data.shots])
        scored = labelled_classes(data.tests) or labelled_classes(data.shots) or taught
        unknown = missing_classes(scored, known)
        return missing_classes(unknown, taught) == unknown and all(
            missing_classes(names, known) != names
            for names in (scored, *(labelled_classes([source]) for source in data.source))
        )

    def start(self, data: RunData) -> dict[str, Trained]:
        cfg = self.config(SOURCE_ONLY, {**self.start_flags, **_UNCHANGED})
        return {START: self._train(START, START, cfg, data)}

    def adapt(
        self, method: str, model: Path, data: RunData, name: str, flags: Mapping[str, Any] = {}
    ) -> dict[str, Trained]:
        """`model` by `method`, in the stage `name`."""
        rows = {}
        if data.unlabelled and method != SOURCE_ONLY:
            # The source model would be a poor teacher, so the shots come first.
            first, shots = f"{method}, {SHOTS_ONLY}", replace(data, unlabelled=[])
            cfg = self._adapting(method, model, {**flags, "DATASETS.UNLABELLED": []})
            rows[first] = self._train(str(Path(name, SHOTS_ONLY)), first, cfg, shots)
            model = rows[first].model
        return rows | {
            method: self._train(name, method, self._adapting(method, model, flags), data)
        }

    def _adapting(self, method: str, model: Path, flags: Mapping[str, Any]) -> CfgNode:
        cfg = self.config(method, {**self._steps(method), **flags, "MODEL.WEIGHTS": model})
        self.later_steps = max(self.later_steps - cfg.SOLVER.MAX_ITER, 0)
        return cfg

    def _steps(self, method: str) -> dict[str, Any]:
        return _UNCHANGED if method == SOURCE_ONLY else {"SOLVER.MAX_ITER": self.steps}

    def _train(self, name: str, row: str, cfg: CfgNode, data: RunData) -> Trained:
        logger.info(f"\n{row}")
        return self.stages.train(name, self.methods.trainer, cfg, data, self.later_steps)
