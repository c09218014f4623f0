"""Each baseline's stages. One that has nothing to work with says so, and gives no model."""

import json
from collections.abc import Callable
from pathlib import Path

from fsda_core.checkpoint import read_checkpoint, save_checkpoint
from fsda_core.data import load_dataset
from fsda_core.engine.run_folder import FINAL_MODEL
from fsda_core.engine.stages import DETECTION_KEYS, model_digest, settings
from fsda_core.log import logger
from fsda_core.teaching import batch_norms, blend_statistics

from ..chain import FactoryChain
from ..generated_set import IMAGES, twins_of
from ..labelling import export_labels
from .pseudo_labels import label_synthesized

FEW_SHOT, PSEUDO_LABELS = "few-shot", "pseudo-labels"
BATCH_NORM, SELF_TRAINING = "batch-norm", "self-training"
_SET = f"{IMAGES}.json"


def few_shot(chain: FactoryChain) -> Path:
    usable = chain.labels.usable()
    labelled = chain.stages.run(
        f"baselines/{FEW_SHOT}-data",
        {"labels": usable.digest()},
        _SET,
        lambda folder: export_labels(usable, chain.gan, folder, overwrite=True),
    )
    twins = [*twins_of(labelled), *twins_of(chain.synthesized)]
    return chain.finetune(f"baselines/{FEW_SHOT}", labelled, twins)


def pseudo_labels(chain: FactoryChain) -> Path | None:
    if not chain.detector:
        return None
    inputs = {"detector": chain.detector, "images": load_dataset(chain.synthesized).digest()}
    labelled = chain.stages.run(
        f"baselines/{PSEUDO_LABELS}-data",
        inputs | settings(chain.cfg, "SFFSDA.LABELS.SCORE_THRESH", *DETECTION_KEYS),
        _SET,
        lambda folder: label_synthesized(chain.cfg, chain.synthesized, folder / _SET),
    )
    return _on_own_boxes(chain, PSEUDO_LABELS, labelled, twins_of(chain.synthesized))


def self_training(chain: FactoryChain) -> Path | None:
    """The factory without a generator: every object in its scenes is one of the survey's."""
    cfg = chain.mapped_cfg.clone()
    cfg.SFFSDA.SCENES.SHARE = 1.0  # a grid would show real objects at unreal sizes
    chain = FactoryChain(cfg, chain.stages, "", chain.guidance)
    return chain.backgrounds and _on_own_boxes(chain, SELF_TRAINING, chain.backgrounds, [])


def batch_norm(chain: FactoryChain) -> Path | None:
    cfg, targets = chain.mapped_cfg, chain.guidance.images
    if not (chain.detector and targets):
        return None
    detector = read_checkpoint(cfg.MODEL.WEIGHTS).build(cfg)
    if not batch_norms(detector):
        logger.warning(f"No {BATCH_NORM} baseline: the source detector has no such statistics.")
        return None

    def work(folder: Path) -> None:
        blend_statistics(detector, targets, detector.recipe(cfg).side, cfg.SFFSDA.BATCH_NORM_PRIOR)
        save_checkpoint(folder / FINAL_MODEL, cfg, detector)

    inputs = {"detector": model_digest(cfg.MODEL.WEIGHTS, cfg), "images": targets.image_digest()}
    inputs |= settings(cfg, "SFFSDA.BATCH_NORM_PRIOR", "INPUT.MAX_SIZE_TRAIN", *DETECTION_KEYS)
    return chain.stages.run(f"baselines/{BATCH_NORM}", inputs, FINAL_MODEL, work)


BASELINES: dict[str, Callable[[FactoryChain], Path | None]] = {
    FEW_SHOT: few_shot,
    PSEUDO_LABELS: pseudo_labels,
    BATCH_NORM: batch_norm,
    SELF_TRAINING: self_training,
}


def _on_own_boxes(chain: FactoryChain, name: str, labelled: Path, twins: list[Path]) -> Path | None:
    if all(box["iscrowd"] for box in json.loads(labelled.read_bytes())["annotations"]):
        logger.warning(f"No {name} baseline: the source detector is sure of no box in its images.")
        return None
    return chain.finetune(f"baselines/{name}", labelled, twins)
