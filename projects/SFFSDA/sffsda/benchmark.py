"""`fsda benchmark accuracy`: the factory and its baselines for every pair, shot set and seed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from fsda_core.benchmark import derived_sets
from fsda_core.benchmark.plan import Pair, Plan, Row
from fsda_core.benchmark.runs import Run, run_result
from fsda_core.checkpoint import read_checkpoint
from fsda_core.config import as_overrides
from fsda_core.data import Dataset
from fsda_core.data.overlap import require_disjoint
from fsda_core.engine import RunData
from fsda_core.engine.run_data import labelled_classes
from fsda_core.engine.stages import SharedStages
from fsda_core.errors import UserError
from fsda_core.evaluation import load_test_set
from fsda_core.evidence import SOURCE_ONLY

from .baselines.methods import BASELINES, BATCH_NORM, FEW_SHOT, SELF_TRAINING
from .chain import FACTORY, TWIN, FactoryChain
from .config import config_file
from .factory import in_target_range, load_config
from .finetuning import SFFSDATrainer
from .labelling import LabelSet
from .restyling import Guidance
from .stylegan2 import load_gan

_METHODS = {FACTORY: FactoryChain.factory, **BASELINES}
_WITHOUT_GENERATOR = (SOURCE_ONLY, BATCH_NORM, SELF_TRAINING)


def factory_runs(plan: Plan, folder: Path) -> Iterator[Run]:
    """The first seed of every pair is first."""
    pairs = {name: _PairRuns(plan, pair, folder / name) for name, pair in plan.pairs.items()}
    for index, pair_names in plan.shot_set_turns():
        rows = (pairs[pair].runs(pair, row, index) for pair in pair_names for row in plan.rows)
        yield from chain.from_iterable(zip(*rows, strict=True))


@dataclass(frozen=True)
class _Inputs:
    """`targets` is all that is known of the target, whatever the row gives the generator."""

    row: Row
    targets: Guidance
    labels: str
    test: Dataset


class _PairRuns:
    def __init__(self, plan: Plan, pair: Pair, folder: Path) -> None:
        self.plan, self.pair, self.folder = plan, pair, folder
        self.stages = SharedStages(folder)
        self.generator = str(pair.generator)
        load_gan(self.generator)
        self.source_data = RunData.load(self._source_config()) if pair.source else None
        self.source = self.source_data.source if self.source_data else []

    def runs(self, pair_name: str, name: str, index: int) -> Iterator[Run]:
        """A row's seeds on one shot set. It is checked now, and trains when a result is wanted."""
        _check(name, row := self.plan.rows[name])
        inputs = self._inputs(row, index)
        images = inputs.targets.images
        shots = images.records if images and row.method != SOURCE_ONLY else []
        for seed in range(self.plan.seeds):
            yield Run(
                {"pair": pair_name, "shot_set": index + 1, "seed": seed}
                | {"row": name, "method": row.method},
                [*self.plan.settings, *row.settings],
                shots,
                inputs.test,
                partial(self._result, inputs, seed),
            )

    def _inputs(self, row: Row, index: int) -> _Inputs:
        pair, shots = self.pair, self.pair.shots[index:] + self.pair.shots[:index]
        images: str | Path = shots[0]
        if row.shots:
            path = self.folder / self.plan.name / f"{row.shots}-of-set-{index + 1}.json"
            images = derived_sets.first_shots(shots, row.shots, path)
        cfg = self._config(pair.detector, row.settings)
        targets = Guidance.load(images, pair.source_text, pair.target_text, cfg)
        if row.guidance == "text" and not targets.target_text:
            raise UserError("'guidance: text' needs the pair's 'source_text' and 'target_text'.")
        test = load_test_set(pair.test, in_target_range(cfg, targets))
        for dataset in filter(None, [targets.images, *self.source]):
            require_disjoint(test, dataset)
        if (labels := row.labels or pair.labels or TWIN) != TWIN:
            LabelSet.read(Path(labels))
        elif pair.detector:
            test.require_class_among(read_checkpoint(pair.detector).classes(cfg), pair.detector)
        else:
            test.require_class_among(labelled_classes(self.source), str(pair.source))
        return _Inputs(row, targets, labels, test)

    def _result(self, inputs: _Inputs, seed: int) -> dict[str, Any]:
        row, source = inputs.row, Path(self.pair.detector or self._trained_source)
        # Labels are bound to one restyled generator, so only the stages after them are seeded.
        shared, seeded = (
            in_target_range(self._config(start, row.settings), inputs.targets)
            for start in (source, None if row.new_detector else source)
        )
        seeded.SEED += seed
        guidance = _chosen(inputs.targets, row.guidance)
        chain = FactoryChain(shared, self.stages, self.generator, guidance, inputs.labels, seeded)
        # A baseline that has nothing to work with leaves its user the source detector.
        model = None if row.method == SOURCE_ONLY else _METHODS[row.method](chain)
        return run_result(self.stages, seeded, chain.score("model", model or source, inputs.test))

    def _config(self, detector: str | Path | None, settings: list[Any]) -> CfgNode:
        flags = {"SOLVER.MAX_ITER": self.plan.steps, "INPUT.MAX_SIZE_TRAIN": self.plan.size}
        given = as_overrides({**flags, "DATASETS.CLASS_MAP": self.pair.class_map})
        return load_config(detector, [*given, *self.plan.settings, *settings])

    def _source_config(self) -> CfgNode:
        plan, pair = self.plan, self.pair
        flags = {"SOLVER.MAX_ITER": plan.source_steps, "INPUT.MAX_SIZE_TRAIN": plan.size}
        files = {"MODEL.WEIGHTS": plan.weights, "DATASETS.CLASS_MAP": pair.class_map}
        files["DATASETS.TRAIN"] = pair.source
        return SFFSDATrainer.load_config(
            config_file("ssd-light"), plan.settings, as_overrides({**flags, **files})
        )

    @cached_property
    def _trained_source(self) -> Path:
        assert self.source_data
        return self.stages.train(
            "source", SFFSDATrainer, self._source_config(), self.source_data
        ).model


def _check(name: str, row: Row) -> None:
    if row.method not in (methods := (SOURCE_ONLY, *_METHODS)):
        raise UserError(f"There is no method {row.method!r}. Choose one of {', '.join(methods)}.")
    if row.method in _WITHOUT_GENERATOR and (row.guidance or row.labels):
        raise UserError(f"{name} uses no generator, so it takes neither 'guidance' nor 'labels'.")
    if row.new_detector and row.method not in (FACTORY, FEW_SHOT):
        raise UserError(f"{name} needs the source detector. Remove 'detector: new'.")
    if row.method == SOURCE_ONLY and (row.settings or row.shots):
        raise UserError(f"{name} is the source detector, so it takes no options.")


def _chosen(targets: Guidance, kind: str | None) -> Guidance:
    if kind in ("text", "none"):
        targets = replace(targets, images=None)
    if kind in ("images", "none"):
        targets = replace(targets, source_text=None, target_text=None)
    return targets
