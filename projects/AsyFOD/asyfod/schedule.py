"""The runs of the trainer that make up one `fsda adapt`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from detectron2.config import CfgNode
from detectron2.utils import comm

from fsda_core.engine import RunData
from fsda_core.engine.run_folder import FINAL_MODEL
from fsda_core.errors import UserError
from fsda_core.evaluation import Scores
from fsda_core.evidence import SOURCE_ONLY
from fsda_core.log import logger

from .stages import UNCHANGED, stage_config
from .trainer import AsyFODTrainer

BASELINES = ("finetune", "joint", "acrofod")
FOLDERS = _SOURCE, _SHOTS_ONLY, _BASELINES = "source", "shots-only", "baselines"


class Trained(NamedTuple):
    folder: Path
    scores: Scores | None  # on the test set

    @property
    def model(self) -> Path:
        return self.folder / FINAL_MODEL


class _Stage(NamedTuple):
    row: str  # in results.json
    method: str
    start: Path
    flags: dict[str, Any]


def methods_to_run(method: str, compare: bool, out: Path) -> list[str]:
    """A resumed run keeps the baselines that it has, so that results.json loses no row."""
    baselines = (name for name in BASELINES if compare or (out / _BASELINES / name).exists())
    return list(dict.fromkeys([method, *baselines]))


class Schedule:
    """
    The source stage, then rounds in which every method adapts its model: one round on all the
    shots, and one for each fold. `later_rounds` is for the estimate of the time left.
    """

    def __init__(
        self,
        out: Path,
        methods: Sequence[str],
        shared_flags: Mapping[str, Any],
        source_flags: Mapping[str, Any],
        steps: int | None,
        overrides: Sequence[Any],
        resume: bool,
    ) -> None:
        self.out, self.methods, self.steps, self.resume = out, methods, steps, resume
        self._shared_flags, self._overrides = shared_flags, overrides
        self._source_model = out / _SOURCE / FINAL_MODEL
        self.source_cfg = self.config(SOURCE_ONLY, {"OUTPUT_DIR": out / _SOURCE, **source_flags})
        # Loading the later configs now also finds their mistakes before the source stage trains.
        self._stage_steps = [
            self.config(stage.method, stage.flags).SOLVER.MAX_ITER for stage in self._stages(out)
        ]

    def config(self, method: str, flags: Mapping[str, Any]) -> CfgNode:
        return stage_config(method, {**self._shared_flags, **flags}, self._overrides)

    def train_source(self, data: RunData, later_rounds: int) -> dict[str, Trained]:
        later_steps = later_rounds * sum(self._stage_steps)
        scores = self._run(SOURCE_ONLY, self.source_cfg, data, later_steps)
        if not all(comm.all_gather(self._source_model.exists())):
            raise UserError(
                f"The stages share files, so every machine must see the same {self.out}."
            )
        return {SOURCE_ONLY: Trained(self._source_model.parent, scores)}

    def adapt(
        self, folder: Path, data: RunData, later_rounds: int, flags: Mapping[str, Any] = {}
    ) -> dict[str, Trained]:
        """One round, in `folder`. Returns each row's run."""
        runs, later_steps = {}, (1 + later_rounds) * sum(self._stage_steps)
        for stage, steps in zip(self._stages(folder), self._stage_steps, strict=True):
            later_steps -= steps
            cfg = self.config(stage.method, {**stage.flags, **flags, "MODEL.WEIGHTS": stage.start})
            scores = self._run(stage.row, cfg, data, later_steps)
            runs[stage.row] = Trained(stage.flags["OUTPUT_DIR"], scores)
        return runs

    def _run(self, row: str, cfg: CfgNode, data: RunData, later_steps: int) -> Scores | None:
        logger.info(f"\n{row}")
        return next(iter(AsyFODTrainer(cfg, self.resume, data).run(later_steps).values()), None)

    def _stages(self, folder: Path) -> Iterator[_Stage]:
        for method in self.methods:
            own = folder if method == self.methods[0] else folder / _BASELINES / method
            flags, start = {"OUTPUT_DIR": own, "SOLVER.MAX_ITER": self.steps}, self._source_model
            if method == SOURCE_ONLY:
                flags |= UNCHANGED
            elif self.source_cfg.DATASETS.UNLABELLED:
                # The source model would be a poor teacher, so the shots come first.
                first = flags | {"OUTPUT_DIR": own / _SHOTS_ONLY, "DATASETS.UNLABELLED": []}
                yield _Stage(f"{method}, {_SHOTS_ONLY}", method, start, first)
                start = own / _SHOTS_ONLY / FINAL_MODEL
            yield _Stage(method, method, start, flags)
