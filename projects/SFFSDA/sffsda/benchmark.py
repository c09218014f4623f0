"""`fsda benchmark accuracy`: the factory and its baselines for every pair, shot set and seed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from fsda_core.benchmark import derived_sets
from fsda_core.benchmark.plan import Pair, Plan, Row
from fsda_core.benchmark.runs import Run, run_result
from fsda_core.checkpoint import read_checkpoint
from fsda_core.config import as_overrides, flatten
from fsda_core.data import Dataset
from fsda_core.data.overlap import require_disjoint
from fsda_core.engine import RunData, run_folder
from fsda_core.engine.run_data import labelled_classes
from fsda_core.errors import UserError
from fsda_core.evaluation import load_test_set
from fsda_core.evidence import SOURCE_ONLY
from fsda_core.files import write_json
from fsda_core.parsing import read_json

from . import baselines
from .config import config_file
from .factory import in_target_range, load_config
from .finetuning import SFFSDATrainer
from .generated_set import twins_of
from .labelling import LabelSet
from .pipeline import FACTORY, TWIN, Pipeline
from .restyling import Guidance
from .stages import SharedStages
from .stylegan2 import load_gan

_ON_TARGET_IMAGES = {
    baselines.BATCH_NORM: baselines.batch_norm,
    baselines.SELF_TRAINING: baselines.self_training,
}
METHODS = (SOURCE_ONLY, *_ON_TARGET_IMAGES, baselines.PSEUDO_LABELS, baselines.FEW_SHOT, FACTORY)
_RESULT = "result.json"
_FINETUNING_KEYS = ("SFFSDA.GUARD", "SFFSDA.SCENES")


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
        row, targets = inputs.row, inputs.targets
        source = self.pair.detector or self._trained_source()
        shared, seeded = (
            Pipeline(in_target_range(self._config(start, row.settings), targets), self.stages)
            for start in (source, None if row.new_detector else source)
        )
        seeded.cfg.SEED += seed
        model = None
        if row.method in _ON_TARGET_IMAGES and targets.images:
            model = _ON_TARGET_IMAGES[row.method](seeded, targets.images)
        elif row.method != SOURCE_ONLY:
            model = self._from_generator(inputs, shared, seeded)
        elif self.pair.source:
            model = Path(source)

        # A baseline that has nothing to work with leaves its user the source detector.
        scorer = seeded if row.new_detector else shared
        scores, _ = scorer.score("model", model or Path(source), inputs.test)
        run = model.parent if model else None
        place = {"folder": run.name if run else None}
        result = self.stages.run(
            "result",
            {**place, "scores": scores},
            _RESULT,
            lambda folder: write_json(folder / _RESULT, run_result(seeded.cfg, scores, run)),
        )
        return read_json(result) | place

    def _from_generator(self, inputs: _Inputs, shared: Pipeline, seeded: Pipeline) -> Path | None:
        """Labels are bound to one adapted generator, so only the stages after them are seeded."""
        generator: str | Path = self.generator
        if guidance := _chosen(inputs.targets, inputs.row.guidance):
            generator = shared.adapt(load_gan(generator), guidance)
        gan = load_gan(generator).to(shared.cfg.MODEL.DEVICE)
        labels = shared.label(gan, generator, inputs.labels).only(shared.cfg.SFFSDA.LABELS.CLASSES)
        synthesized = seeded.synthesize(gan, generator, seeded.fit(gan, labels))
        # A new detector has no survey, as it has none in `factory run`.
        backgrounds = shared.survey(guidance.images) if seeded.detector else None
        if inputs.row.method == baselines.FEW_SHOT:
            return baselines.few_shot(seeded, gan, labels, synthesized, backgrounds)
        if inputs.row.method == baselines.PSEUDO_LABELS:
            return baselines.pseudo_labels(seeded, synthesized, backgrounds)
        return seeded.finetune("finetune", synthesized, twins_of(synthesized), backgrounds)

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

    def _trained_source(self) -> Path:
        cfg = self._source_config()
        unread = (*run_folder.FREE_KEYS, *SFFSDATrainer.FREE_KEYS, *_FINETUNING_KEYS)
        inputs = {key: value for key, value in flatten(cfg).items() if not key.startswith(unread)}
        inputs["start"] = run_folder.input_digest(cfg.MODEL.WEIGHTS, {})
        inputs["source"] = [dataset.digest() for dataset in self.source]

        def work(folder: Path) -> None:
            cfg.OUTPUT_DIR = str(folder)
            SFFSDATrainer(cfg, resume=True, data=self.source_data).run()

        return self.stages.run("source", inputs, run_folder.FINAL_MODEL, work)


def _check(name: str, row: Row) -> None:
    if row.method not in METHODS:
        raise UserError(f"There is no method {row.method!r}. Choose one of {', '.join(METHODS)}.")
    generates = row.method not in (SOURCE_ONLY, *_ON_TARGET_IMAGES)
    if not generates and (row.guidance or row.labels):
        raise UserError(f"{name} uses no generator, so it takes neither 'guidance' nor 'labels'.")
    if row.new_detector and row.method not in (FACTORY, baselines.FEW_SHOT):
        raise UserError(f"{name} needs the source detector. Remove 'detector: new'.")
    if row.method == SOURCE_ONLY and (row.settings or row.shots):
        raise UserError(f"{name} is the source detector, so it takes no options.")


def _chosen(targets: Guidance, kind: str | None) -> Guidance:
    if kind in ("text", "none"):
        targets = replace(targets, images=None)
    if kind in ("images", "none"):
        targets = replace(targets, source_text=None, target_text=None)
    return targets
