"""`fsda factory run`: every stage in turn, skipping those that are done."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from fsda_core.adaptation import OUTPUTS, Outcome, conclude, offer
from fsda_core.checkpoint import read_checkpoint
from fsda_core.config import as_overrides, merge_overrides, merge_values, read_file, require
from fsda_core.data import Dataset
from fsda_core.data.class_map import ClassMap
from fsda_core.data.classes import missing_classes
from fsda_core.data.intensity import range_of
from fsda_core.data.overlap import require_disjoint
from fsda_core.engine import run_folder
from fsda_core.engine.stages import STAMP, Stages, Trained
from fsda_core.errors import UserError, some_of
from fsda_core.evaluation import Scores, load_test_set
from fsda_core.evidence import SOURCE_ONLY
from fsda_core.files import locked, require_unused
from fsda_core.report.sections import command_section

from . import config
from .baselines.methods import BASELINES
from .chain import FACTORY, TWIN, FactoryChain
from .finetuning import SFFSDATrainer
from .labelling import LabelSet
from .reporting import data_sections
from .restyling import Guidance
from .stylegan2 import load_gan
from .stylegan2.run import GENERATOR_FILE

_MODEL = run_folder.FINAL_MODEL
_REMEDY = (
    "The factory sees no target labels, and it can do harm. Label a few other target images, and "
    "repeat the command with --test: nothing trains again."
)


def load_config(
    detector: str | Path | None = None,
    overrides: Sequence[Any] = (),
    config_file: str | Path = "",
    flags: Sequence[Any] = (),
) -> CfgNode:
    """Every stage's settings: our recipe, then `config_file`, then the `KEY VALUE` lists."""
    from_file = read_file(config_file) if config_file else {}
    own = [item for pair in from_file.items() for item in pair]
    flags = [*flags, *([] if detector is None else ["MODEL.WEIGHTS", detector])]
    if detector == "":
        raise UserError("--detector is empty. Give a file, or leave the flag out.")
    given = SFFSDATrainer.default_config()
    merge_values(given, from_file, str(config_file))
    for pairs in (overrides, flags):
        merge_overrides(given, pairs)
    recipe = "factory" if given.MODEL.WEIGHTS else "factory-new-detector"
    cfg = SFFSDATrainer.load_config(config.config_file(recipe), own, overrides, flags)
    if given.MODEL.WEIGHTS and given.MODEL.CLASSES:
        names = read_checkpoint(cfg.MODEL.WEIGHTS).own_classes(cfg)
        require(cfg, "MODEL.CLASSES", names == cfg.MODEL.CLASSES, f"the detector's own, {names}")
    return cfg


def run_factory(
    generator: str | Path,
    out: str | Path,
    *,
    detector: str | Path | None = None,
    target: str | Path | None = None,
    source_text: str | None = None,
    target_text: str | None = None,
    labels: str | Path | None = None,
    test: str | Path | None = None,
    class_map: str | Path | None = None,
    compare: bool = False,
    seed: int | None = None,
    config_file: str | Path | None = None,
    overrides: Sequence[Any] = (),
) -> dict[str, Scores]:
    """
    Adapt `detector`, or train a new one. The arguments are the flags of `fsda factory run`, and
    `overrides` are its KEY VALUE pairs.

    Returns:
        Each method's scores on `test`, as in `results.json`. Empty without `test`.
    """
    flags = {name: value for name, value in locals().items() if name != "overrides"}
    out, keys = Path(out).expanduser(), {"SEED": seed, "DATASETS.CLASS_MAP": class_map}
    cfg = load_config(detector, overrides, config_file or "", as_overrides(keys))
    guidance = Guidance.load(target, source_text, target_text, cfg)
    require(cfg, "DATASETS.TEST", len(cfg.DATASETS.TEST) < 2, "one set")
    test = test if test is not None else next(iter(cfg.DATASETS.TEST), None)
    cfg = in_target_range(cfg, guidance)
    test_set = None if test is None else load_test_set(str(test), cfg)
    load_gan(generator)
    _check_inputs(cfg, generator, guidance, labels, test_set, compare, out)
    with locked(out):
        chain = FactoryChain(cfg, Stages(out), generator, guidance, labels)
        metrics = chain.measure()
        offer(adapted := chain.factory(), out)
        models: dict[str, Path | None] = {FACTORY: adapted}
        if compare:
            models |= {name: baseline(chain) for name, baseline in BASELINES.items()}
        if chain.detector:
            models = {SOURCE_ONLY: Path(cfg.MODEL.WEIGHTS), **models}
        rows = {
            name: chain.score(name, model, test_set) if test_set else Trained(model)
            for name, model in models.items()
            if model
        }
        if chain.detector:
            rows[SOURCE_ONLY] = replace(rows[SOURCE_ONLY], model=chain.source_detector())
        outcome = Outcome(chain.mapped_cfg, FACTORY, rows, test_set, guidance.images, _REMEDY)
        own = data_sections(chain.synthesized, chain.backgrounds, metrics)
        command = command_section("fsda factory run", flags, overrides)
        return conclude(outcome, out, "fsda factory run", own, command)


def in_target_range(cfg: CfgNode, guidance: Guidance) -> CfgNode:
    """A copy with the range of deep target images, for the test set and the model to share."""
    cfg = cfg.clone()
    if guidance.images and (values := range_of([guidance.images])):
        cfg.INPUT.PIXELS.MEASURED_RANGE = values
    return cfg


def _check_inputs(
    cfg: CfgNode,
    generator: str | Path,
    guidance: Guidance,
    labels: str | Path | None,
    test: Dataset | None,
    compare: bool,
    out: Path,
) -> None:
    """Find what can be found before the first stage trains."""
    if not any(out.glob(f"*/{STAMP}")):
        remedy = "It is not a run of the factory: choose another folder."
        require_unused(out, OUTPUTS, remedy)
    if compare and test is None:
        raise UserError("--compare needs --test: there is nothing else to compare the methods on.")
    if test and guidance.images:
        require_disjoint(test, guidance.images)
    replaced = [
        out / _MODEL,
        out / run_folder.REJECTED_MODEL,
        out / "source" / _MODEL,
        out / "finetune" / _MODEL,
        *[out / "adapt" / GENERATOR_FILE] * bool(guidance),
    ]
    for flag, given in (("--detector", cfg.MODEL.WEIGHTS), ("--generator", generator)):
        if Path(given).expanduser().resolve() in map(Path.resolve, replaced):
            raise UserError(f"This run would replace its own {flag}. Choose another --out.")
    labelled = list(cfg.SFFSDA.LABELS.CLASSES)
    if labels not in (None, TWIN):
        labelled += LabelSet.read(Path(str(labels)).expanduser()).usable().classes
    if not cfg.MODEL.WEIGHTS:
        if labels == TWIN:
            raise UserError("--labels twin takes the source detector's boxes: give --detector.")
        return
    checkpoint = read_checkpoint(cfg.MODEL.WEIGHTS)
    classes, own = checkpoint.build(cfg).classes, checkpoint.own_classes(cfg)
    if labels == TWIN and (unknown := missing_classes(cfg.SFFSDA.LABELS.CLASSES, own)):
        raise UserError(f"{checkpoint.path} has no {some_of(unknown)}, only {some_of(own)}.")
    if test:
        labelled = ClassMap.read(cfg.DATASETS.CLASS_MAP).of_outputs(labelled)
        test.require_class_among([*classes, *labelled], str(checkpoint.path))
