"""Each baseline's stages. One that has nothing to work with says so, and gives no model."""

import json
from pathlib import Path

from fsda_core.checkpoint import read_checkpoint, save_checkpoint
from fsda_core.data import Dataset, load_dataset
from fsda_core.engine.run_folder import FINAL_MODEL
from fsda_core.log import logger

from ..batch_statistics import batch_norms, blend_statistics
from ..generated_set import IMAGES, twins_of
from ..labelling import LabelSet, export_labels
from ..pipeline import DETECTION_KEYS, Pipeline
from ..stylegan2 import Gan
from .pseudo_labels import label_synthesized

FEW_SHOT, PSEUDO_LABELS = "few-shot", "pseudo-labels"
BATCH_NORM, SELF_TRAINING = "batch-norm", "self-training"
_SET = f"{IMAGES}.json"


def few_shot(
    pipeline: Pipeline, gan: Gan, labels: LabelSet, synthesized: Path, backgrounds: Path | None
) -> Path:
    usable = labels.usable()
    labelled = pipeline.stages.run(
        f"baselines/{FEW_SHOT}-data",
        {"labels": usable.digest()},
        _SET,
        lambda folder: export_labels(usable, gan, folder, overwrite=True),
    )
    twins = [*twins_of(labelled), *twins_of(synthesized)]
    return pipeline.finetune(f"baselines/{FEW_SHOT}", labelled, twins, backgrounds)


def pseudo_labels(pipeline: Pipeline, synthesized: Path, backgrounds: Path | None) -> Path | None:
    inputs = {"detector": pipeline.detector, "images": load_dataset(synthesized).digest()}
    labelled = pipeline.stages.run(
        f"baselines/{PSEUDO_LABELS}-data",
        inputs | pipeline.settings("SFFSDA.LABELS.SCORE_THRESH", *DETECTION_KEYS),
        _SET,
        lambda folder: label_synthesized(pipeline.cfg, synthesized, folder / _SET),
    )
    return _on_own_boxes(pipeline, PSEUDO_LABELS, labelled, twins_of(synthesized), backgrounds)


def self_training(pipeline: Pipeline, targets: Dataset) -> Path | None:
    """The factory without a generator: every object in its scenes is one of the survey's."""
    cfg = pipeline.cfg.clone()
    cfg.SFFSDA.SCENES.SHARE = 1.0  # a grid would show real objects at unreal sizes
    pipeline = Pipeline(cfg, pipeline.stages)
    surveyed = pipeline.survey(targets)
    return surveyed and _on_own_boxes(pipeline, SELF_TRAINING, surveyed, [], surveyed)


def batch_norm(pipeline: Pipeline, targets: Dataset) -> Path | None:
    cfg = pipeline.cfg
    detector = read_checkpoint(cfg.MODEL.WEIGHTS).build(cfg)
    if not batch_norms(detector):
        logger.warning(f"No {BATCH_NORM} baseline: the source detector has no such statistics.")
        return None

    def work(folder: Path) -> None:
        blend_statistics(detector, targets, detector.pool_side(cfg), cfg.SFFSDA.BATCH_NORM_PRIOR)
        save_checkpoint(folder / FINAL_MODEL, cfg, detector)

    inputs = {"detector": pipeline.detector, "images": targets.image_digest()}
    inputs |= pipeline.settings("SFFSDA.BATCH_NORM_PRIOR", "INPUT.MAX_SIZE_TRAIN", *DETECTION_KEYS)
    return pipeline.stages.run(f"baselines/{BATCH_NORM}", inputs, FINAL_MODEL, work)


def _on_own_boxes(
    pipeline: Pipeline, name: str, labelled: Path, twins: list[Path], backgrounds: Path | None
) -> Path | None:
    if all(box["iscrowd"] for box in json.loads(labelled.read_bytes())["annotations"]):
        logger.warning(f"No {name} baseline: the source detector is sure of no box in its images.")
        return None
    return pipeline.finetune(f"baselines/{name}", labelled, twins, backgrounds)
