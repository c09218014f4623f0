"""The stages that adapt a detector: its start, the source stage, a method, and a teacher."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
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
from ..engine.taught_set import FEWEST_TAUGHT_IMAGES
from ..errors import UserError
from ..evidence import SOURCE_ONLY, START
from ..log import logger
from ..modeling import detector_type
from ..modeling.dinov2 import DEFAULT_START
from ..report import Section

SOURCE, SHOTS_ONLY, TEACHER = "source", "shots-only", "teacher"
# A run that takes no step only saves its model in our format, and scores it.
_UNCHANGED: dict[str, Any] = {"MODEL.FROM_SOURCE_MODEL": True, "SOLVER.MAX_ITER": 0}
_ARCHITECTURE = "MODEL.META_ARCHITECTURE"
_NAMING_A_DETECTOR = {_ARCHITECTURE, "MODEL.BACKBONE.NAME", "MODEL.WEIGHTS"}
# The user's keys that hold for the teacher too: those of the data, of the machine, and its own.
_TEACHERS_KEYS = (
    *("SEED", "DATASETS.", "INPUT.PIXELS.", "INPUT.RANDOM_FLIP", "INPUT.HSV_JITTER", "DATALOADER."),
    *("MODEL.DEVICE", "MODEL.DINOV2.", "MODEL.TIMM.PRETRAINED", "SOLVER.IMS_PER_BATCH"),
    *("SOLVER.PRECISION", "SOLVER.CAPTURE", "SOLVER.CHECKPOINT_PERIOD"),
)


@dataclass(frozen=True)
class Methods:
    """
    What a project brings.

    Attributes:
        config_file: of a method's name. That of `source-only` is the source stage's.
        default: the method by which a teacher is adapted.
        baselines: the methods that `--compare` adds.
        starts: the settings of each name that `--weights` takes in the place of a file.
        sections: its own part of the report, from the models before and after, by their rows.
    """

    trainer: type[Trainer]
    config_file: Callable[[str], str]
    default: str
    baselines: Sequence[str]
    starts: Mapping[str, Mapping[str, Any]]
    sections: Callable[[CfgNode, Mapping[str, Path], RunData], Sequence[Section]]

    def start_flags(
        self,
        weights: str | Path | None,
        source_model: str | Path | None,
        steps: int | None,
        overrides: Sequence[Any] = (),
    ) -> dict[str, Any]:
        """The source stage's own settings. `overrides` may name a detector in their own way."""
        if "" in (weights, source_model):
            raise UserError("--weights or --source-model is empty. Give a file, or leave it out.")
        if source_model is None:
            if weights is None and _NAMING_A_DETECTOR.isdisjoint(overrides[::2]):
                weights = DEFAULT_START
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
        teacher_source: the teacher's source model, once it is trained.
    """

    methods: Methods
    stages: Stages
    overrides: Sequence[Any]
    flags: Mapping[str, Any]
    start_flags: Mapping[str, Any]
    steps: int | None = None
    later_steps: int = 0
    teacher_source: Path | None = None

    def config(self, method: str, flags: Mapping[str, Any]) -> CfgNode:
        """The method's file, then the defaults of this kind of detector, then what is given."""
        load = partial(self.methods.trainer.load_config, self.methods.config_file(method))
        cfg = load(self.overrides, given := as_overrides({**self.flags, **flags}))
        defaults = detector_type(cfg).defaults(cfg, [*self.overrides[::2], *given[::2]])
        return load(as_overrides(defaults), self.overrides, given) if defaults else cfg

    def source_config(self) -> CfgNode:
        return self.config(SOURCE_ONLY, self.start_flags)

    def planned_config(self, method: str) -> CfgNode:
        """To find mistakes before anything trains. The start stands in for the source model."""
        return self.config(method, {**self.start_flags, **self._steps(method)})

    def planned_steps(self, method: str) -> int:
        cfg = self.planned_config(method)
        return cfg.SOLVER.MAX_ITER * (1 + cfg.TEACHER.STEPS_FACTOR * bool(cfg.DATASETS.UNLABELLED))

    def source(self, data: RunData) -> dict[str, Trained]:
        trained = self._train(Path(SOURCE), SOURCE_ONLY, self.source_config(), data)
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
        return {START: self._train(Path(START), START, cfg, data)}

    def adapt(
        self,
        method: str,
        model: Path,
        data: RunData,
        name: str,
        flags: Mapping[str, Any] = {},
        folder: Path = Path(),
    ) -> dict[str, Trained]:
        """`model` by `method`, in the stage `name`. The methods in one `folder` share a teacher."""
        place = folder / name
        if not data.unlabelled or method == SOURCE_ONLY:
            return {method: self._train(place, method, self._adapting(method, model, flags), data)}
        # The source model would be a poor teacher, so the shots come first.
        row, shots = f"{method}, {SHOTS_ONLY}", replace(data, unlabelled=[])
        flags_without = {**flags, "DATASETS.UNLABELLED": []}
        first = self._train(
            place / SHOTS_ONLY, row, self._adapting(method, model, flags_without), shots
        )
        teachers = self._adapted_teacher(data, flags_without, folder)
        flags = {**flags, "TEACHER.MODELS": teachers or None, "TEACHER.REQUIRED": True}
        return {row: first, method: self.further(method, first.model, data, place, flags)}

    def further(
        self, method: str, model: Path, data: RunData, place: Path, flags: Mapping[str, Any] = {}
    ) -> Trained:
        """The stage on the unlabelled images or, for comparison, as many steps without any."""
        cfg = self.planned_config(method)
        steps = {"SOLVER.MAX_ITER": cfg.SOLVER.MAX_ITER * cfg.TEACHER.STEPS_FACTOR}
        return self._train(place, method, self._adapting(method, model, {**flags, **steps}), data)

    def teacher(self, data: RunData) -> "AdaptationChain | None":
        """The chain of a second detector for the unlabelled images, if one is to be trained."""
        cfg = self.source_config()
        own, images = cfg.TEACHER, sum(len(x.records) for x in data.unlabelled if not x.labelled)
        if not own.START or own.MODELS or images < FEWEST_TAUGHT_IMAGES:
            return None
        given = [*self.overrides, *as_overrides(self.flags)]
        pairs = zip(given[::2], given[1::2], strict=True)
        flags = {key: value for key, value in pairs if key.startswith(_TEACHERS_KEYS)}
        start = self.methods.start_flags(own.START, None, own.SOURCE_STEPS or None)
        if start.get(_ARCHITECTURE) == cfg.MODEL.META_ARCHITECTURE:
            return None  # it would make the same mistakes
        flags["DATASETS.UNLABELLED"] = []
        chain = AdaptationChain(self.methods, self.stages, [], flags, start)
        chain.steps = own.ADAPTATION_STEPS or None
        chain.later_steps = chain.planned_steps(self.methods.default)
        return chain

    def train_teacher_source(self, teacher: "AdaptationChain", data: RunData) -> Path:
        if self.teacher_source is None:
            cfg = teacher.config(SOURCE_ONLY, {**teacher.start_flags, "DATASETS.TEST": []})
            sets = replace(data, tests=[], unlabelled=[]).scaled_for(cfg)
            row = f"{TEACHER}, {SOURCE_ONLY}"
            self.teacher_source = teacher._train(Path(TEACHER, SOURCE), row, cfg, sets).model
        return self.teacher_source

    def _adapted_teacher(self, data: RunData, flags: Mapping[str, Any], folder: Path) -> list[str]:
        if (teacher := self.teacher(data)) is None:
            return []
        source = self.train_teacher_source(teacher, data)
        cfg = teacher._adapting(self.methods.default, source, {**flags, "DATASETS.TEST": []})
        sets = replace(data, tests=[], unlabelled=[]).scaled_for(cfg)
        return [str(teacher._train(folder / TEACHER, TEACHER, cfg, sets).model)]

    def _adapting(self, method: str, model: Path, flags: Mapping[str, Any]) -> CfgNode:
        cfg = self.config(method, {**self._steps(method), **flags, "MODEL.WEIGHTS": model})
        self.later_steps = max(self.later_steps - cfg.SOLVER.MAX_ITER, 0)
        return cfg

    def _steps(self, method: str) -> dict[str, Any]:
        return _UNCHANGED if method == SOURCE_ONLY else {"SOLVER.MAX_ITER": self.steps}

    def _train(self, place: Path, row: str, cfg: CfgNode, data: RunData) -> Trained:
        logger.info(f"\n{row}")
        return self.stages.train(str(place), self.methods.trainer, cfg, data, self.later_steps)
