"""`fsda benchmark accuracy`: the stages of `fsda adapt` for every pair, shot set and method."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from fsda_core.benchmark import derived_sets
from fsda_core.benchmark.plan import Pair, Plan
from fsda_core.benchmark.runs import Run, run_result
from fsda_core.config import flatten
from fsda_core.config.checks import DATA_KEYS
from fsda_core.engine import Predictor, RunData, run_folder
from fsda_core.errors import UserError
from fsda_core.evidence import SOURCE_ONLY
from fsda_core.files import write_json
from fsda_core.parsing import read_json

from .stages import data_flags, source_flags, stage_config
from .trainer import AsyFODTrainer

_SHOTS = 8
_PATH_KEYS = (*DATA_KEYS, "DATASETS.CLASS_MAP", "MODEL.WEIGHTS", "OUTPUT_DIR")
# Those that decide how the sets are read.
_READ_KEYS = (
    *DATA_KEYS,
    *("DATASETS.CLASS_MAP", "DATASETS.PSEUDO_LABELS.ENABLED"),
    *("INPUT.MAX_SIZE_TRAIN", "INPUT.PIXELS", "INPUT.TILES"),
)


@dataclass(frozen=True)
class _Stage:
    """A run of the trainer. Its folder's name is a hash of all that decides the trained model."""

    method: str
    flags: dict[str, Any]
    settings: list[Any]
    data: RunData
    folder: Path
    start: "_Stage | None"

    def config(self) -> CfgNode:
        flags = {**self.flags, "OUTPUT_DIR": self.folder}
        if self.start:
            flags["MODEL.WEIGHTS"] = self.start.folder / run_folder.FINAL_MODEL
        return stage_config(self.method, flags, self.settings)

    def result(self) -> dict[str, Any]:
        """Train and score, as far as that has not been done."""
        saved = self.folder / f"result-{self.data.tests[0].digest()[:12]}.json"
        if not saved.exists():
            if self.start and not (self.start.folder / run_folder.FINAL_MODEL).exists():
                self.start.result()
            cfg = self.config()
            (scores,) = AsyFODTrainer(cfg, resume=True, data=self.data).run().values()
            write_json(saved, run_result(cfg, scores, self.folder))
        return read_json(saved) | {"folder": self.folder.name}


def adapt_runs(plan: Plan, folder: Path) -> Iterator[Run]:
    makers = {name: _StageMaker(plan, pair, folder / name) for name, pair in plan.pairs.items()}
    for index, pair_names in plan.shot_set_turns():
        for pair_name in pair_names:
            for name, row in plan.rows.items():
                stage = (maker := makers[pair_name]).stage(name, index)
                suggested = row.other_half == "suggested"
                yield Run(
                    {"pair": pair_name, "shot_set": index + 1, "row": name, "method": row.method},
                    stage.settings,
                    [] if row.method == SOURCE_ONLY else stage.data.shots[0].records,
                    stage.data.tests[0],
                    partial(maker.suggested_result, name, index) if suggested else stage.result,
                )


class _StageMaker:
    def __init__(self, plan: Plan, pair: Pair, folder: Path) -> None:
        self.plan, self.pair, self.folder = plan, pair, folder
        self._loaded: dict[str, tuple[RunData, list[str]]] = {}
        self.test: str | Path = pair.test
        if plan.half_test:
            self.test, self.other_half = derived_sets.halves(pair.test, folder / plan.name)
        flags = source_flags(plan.weights, None, plan.source_steps)
        self.source = self._stage(SOURCE_ONLY, flags, [], pair.shots[0], None, None)

    def suggested_result(self, row_name: str, index: int) -> dict[str, Any]:
        self.source.result()
        predictor = Predictor(self.source.folder / run_folder.FINAL_MODEL)
        stage = self.stage(row_name, index, predictor)
        names = (Path(record["file_name"]).name for record in stage.data.shots[0].records)
        return stage.result() | {"shots": " ".join(names)}

    def stage(self, row_name: str, index: int, chooser: Predictor | None = None) -> _Stage:
        """Until there is a `chooser`, random shots stand in for suggested ones."""
        row, sets = self.plan.rows[row_name], self.pair.shots
        if row.method == SOURCE_ONLY:
            if row.settings or row.shots or row.other_half:
                raise UserError(f"{row_name} is the source stage, so it takes no options.")
            return self.source
        shots: str | Path = self.other_half if row.other_half == "labelled" else sets[index]
        if row.other_half in ("random", "suggested"):
            count, kind = row.shots or _SHOTS, "suggested" if chooser else f"random-{index + 1}"
            path = self.folder / self.plan.name / f"{count}-{kind}.json"
            shots = derived_sets.chosen_shots(self.other_half, count, path, chooser or index)
        elif row.shots:
            path = self.folder / self.plan.name / f"{row.shots}-of-set-{index + 1}.json"
            shots = derived_sets.first_shots(sets[index:] + sets[:index], row.shots, path)
        # Until the model that a stage starts from is trained, the source stage's start stands in.
        flags = {**self.source.flags, "SOLVER.MAX_ITER": self.plan.steps}
        adapted = self._stage(row.method, flags, row.settings, shots, None, self.source)
        if row.other_half not in ("unlabelled", "unused"):
            return adapted
        unlabelled = self.other_half if row.other_half == "unlabelled" else None
        return self._stage(row.method, flags, row.settings, shots, unlabelled, adapted)

    def _stage(
        self,
        method: str,
        flags: dict[str, Any],
        settings: list[Any],
        shots: str | Path,
        unlabelled: Path | None,
        start: _Stage | None,
    ) -> _Stage:
        sets = data_flags(str(self.pair.source), shots, self.test, unlabelled, self.pair.class_map)
        flags = {**flags, **sets, "INPUT.MAX_SIZE_TRAIN": self.plan.size}
        flags = {key: value for key, value in flags.items() if key not in settings[::2]}
        settings = [*self.plan.settings, *settings]
        cfg = stage_config(method, flags, settings)
        data, digests = self._load(cfg)
        unread = _PATH_KEYS if start else (*_PATH_KEYS, *AsyFODTrainer.TARGET_KEYS)
        unread += () if data.unlabelled else ("MEAN_TEACHER",)
        identity = [
            {key: value for key, value in flatten(cfg).items() if not key.startswith(unread)},
            digests,
            start.folder.name if start else run_folder.input_digest(cfg.MODEL.WEIGHTS, {}),
        ]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        return _Stage(method, flags, settings, data, self.folder / f"{method}-{digest[:12]}", start)

    def _load(self, cfg: CfgNode) -> tuple[RunData, list[str]]:
        """With the hashes of the training sets. The methods on one shot set share them."""
        key = repr([value for name, value in flatten(cfg).items() if name.startswith(_READ_KEYS)])
        if key not in self._loaded:
            data = RunData.load(cfg)
            training = (*data.source, *data.shots, *data.unlabelled)
            self._loaded[key] = data, [dataset.digest() for dataset in training]
        return self._loaded[key]
