"""`fsda benchmark accuracy`: the stages of `fsda adapt` for every pair, shot set and method."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from fsda_core.adaptation import AdaptationChain, data_flags
from fsda_core.benchmark import derived_sets
from fsda_core.benchmark.plan import Pair, Plan, Row
from fsda_core.benchmark.runs import Run, run_result, size_and_speed
from fsda_core.config import as_overrides, flatten
from fsda_core.data import Role, load_dataset, tiling
from fsda_core.engine import Predictor, RunData
from fsda_core.engine.stages import SharedStages, Trained
from fsda_core.errors import UserError
from fsda_core.evidence import BASELINES, SOURCE_ONLY, START

from .adaptation import METHODS

_SHOTS = 8
# Those that decide how the sets are read.
_READ_KEYS = (
    "DATASETS.",
    "INPUT.MAX_SIZE_TRAIN",
    "INPUT.OBJECT_SIZE",
    "INPUT.PIXELS",
    "INPUT.TILES",
)


def adapt_runs(plan: Plan, folder: Path) -> Iterator[Run]:
    pairs = {name: _PairRuns(plan, pair, folder / name) for name, pair in plan.pairs.items()}
    for name, row in plan.rows.items():
        if row.method == START and not any(pair.has_start for pair in pairs.values()):
            raise UserError(f"{name}: 'weights' is no detector of all the classes of any pair.")
    for index, pair_names in plan.shot_set_turns():
        for pair, (name, row) in product(pair_names, plan.rows.items()):
            if row.method != START or pairs[pair].has_start:
                yield pairs[pair].run(pair, name, index)


class _PairRuns:
    def __init__(self, plan: Plan, pair: Pair, folder: Path) -> None:
        self.plan, self.pair, self.derived = plan, pair, folder / plan.name
        self.stages = SharedStages(folder)
        self._loaded: dict[str, RunData] = {}
        self.test: str | Path = pair.test
        if plan.test != "whole":
            halves = derived_sets.halves(pair.test, self.derived, plan.test, pair.groups)
            self.test, self.other_half = halves
        # The first shot set stands for all, so that they share one source stage.
        self.first = self._chain(pair.shots[0], None, [])
        self.first_data = self._data(self.first.source_config())

    def run(self, pair_name: str, name: str, index: int) -> Run:
        """It is checked now, and trains when its result is wanted."""
        row, shots = self.plan.rows[name], []
        if row.method not in BASELINES:
            chain = self._row_chain(row, index, None)
            shots = self._data(chain.planned_config(row.method)).shots[0].records
        elif row.settings or row.shots or row.other_half:
            raise UserError(f"{name} is {BASELINES[row.method]}, so it takes no options.")
        place = {"pair": pair_name, "shot_set": index + 1, "row": name, "method": row.method}
        settings, test = [*self.plan.settings, *row.settings], self.first_data.tests[0]
        return Run(place, settings, shots, test, partial(self._result, row, index))

    @cached_property
    def _source(self) -> Trained:
        return self.first.source(self.first_data)[SOURCE_ONLY]

    @cached_property
    def has_start(self) -> bool:
        return self.first.start_knows_the_classes(self.first_data)

    def _result(self, row: Row, index: int) -> dict[str, Any]:
        cfg, shots = self.first.source_config(), {}
        if row.method in BASELINES:
            own = self.first.start(self.first_data)[START] if row.method == START else self._source
        else:
            chooser = Predictor(self._source.model) if row.other_half == "suggested" else None
            chain = self._row_chain(row, index, chooser)
            data = self._data(cfg := chain.planned_config(row.method))
            own = self._adapted(row, chain, data)
            shots["shots"] = " ".join(Path(r["file_name"]).name for r in data.shots[0].records)
        test = self.first_data.tests[0]
        speed = size_and_speed(self.stages, own.model, test, cfg) if self.plan.speed else {}
        return run_result(self.stages, cfg, own) | shots | speed

    def _adapted(self, row: Row, chain: AdaptationChain, data: RunData) -> Trained:
        method = row.method
        if row.other_half not in ("unused", "true-labels"):
            if teacher := chain.teacher(data):
                chain.train_teacher_source(teacher, self.first_data)
            return chain.adapt(method, self._source.model, data, method)[method]
        first, flags = chain.adapt(method, self._source.model, data, method)[method], {}
        if row.other_half == "true-labels":
            half = load_dataset(self.other_half, Role.SHOTS, chain.planned_config(method))
            data = replace(data, unlabelled=[tiling.scaled_as(half, data.target)])
            flags = {"DATASETS.UNLABELLED": [str(self.other_half)]}
        return chain.further(method, first.model, data, Path(method), flags)

    def _row_chain(self, row: Row, index: int, chooser: Predictor | None) -> AdaptationChain:
        """Until there is a `chooser`, random shots stand in for suggested ones."""
        sets = self.pair.shots
        shots: str | Path = self.other_half if row.other_half == "labelled" else sets[index]
        if row.other_half in ("random", "suggested"):
            count, kind = row.shots or _SHOTS, "suggested" if chooser else f"random-{index + 1}"
            path = self.derived / f"{count}-{kind}.json"
            shots = derived_sets.chosen_shots(self.other_half, count, path, chooser or index)
        elif row.shots:
            path = self.derived / f"{row.shots}-of-set-{index + 1}.json"
            shots = derived_sets.first_shots(sets[index:] + sets[:index], row.shots, path)
        unlabelled = self.other_half if row.other_half == "unlabelled" else None
        return self._chain(shots, unlabelled, row.settings)

    def _chain(
        self, shots: str | Path, unlabelled: Path | None, settings: list[Any]
    ) -> AdaptationChain:
        """A row's `settings` win even over what are flags of the command."""
        plan, pair = self.plan, self.pair
        flags = data_flags(str(pair.source), shots, self.test, unlabelled, pair.class_map)
        flags["INPUT.MAX_SIZE_TRAIN"] = plan.size
        flags["TEACHER.DROP_NEAR_COPIES"] = False  # the halves are fixed
        overrides = [*plan.settings, *as_overrides(flags), *settings]
        start = METHODS.start_flags(plan.weights, None, plan.source_steps, overrides)
        steps = None if "SOLVER.MAX_ITER" in settings[::2] else plan.steps
        return AdaptationChain(METHODS, self.stages, overrides, {}, start, steps)

    def _data(self, cfg: CfgNode) -> RunData:
        """The methods on one shot set share it."""
        key = repr([value for name, value in flatten(cfg).items() if name.startswith(_READ_KEYS)])
        if key not in self._loaded:
            self._loaded[key] = RunData.load(cfg)
        return self._loaded[key]
