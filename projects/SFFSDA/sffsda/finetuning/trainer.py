from collections import Counter
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode, get_cfg
from detectron2.utils import comm
from torch import nn

from fsda_core.checkpoint import read_checkpoint
from fsda_core.config import require
from fsda_core.data import Dataset, Domain, tiling
from fsda_core.data.batches import batch_counts
from fsda_core.data.classes import missing_classes
from fsda_core.data.collage import Augmentation
from fsda_core.data.images import read_image
from fsda_core.data.sampling import Sampler
from fsda_core.engine import Trainer
from fsda_core.engine.run_data import labelled_classes
from fsda_core.engine.step_log import Scalars
from fsda_core.errors import some_of
from fsda_core.log import logger
from fsda_core.modeling import Detector
from fsda_core.teaching import CloseUps, ForgettingGuard, with_missing_classes

from ..config import add_sffsda_config, check_sffsda_config
from ..generated_set import load_generated
from ..scenes import SceneAugmentation, SceneComposer

# A class needs no guard if so many of the backgrounds show it.
_IMAGES_THAT_TEACH = 3


class SFFSDATrainer(Trainer):
    """
    Trains SSDs, and fine-tunes any detector on generated images. Those are `DATASETS.SHOTS`; their
    twins, which only the guard uses, are `DATASETS.TRAIN`.
    """

    # The other stages' keys have no effect on any run of this trainer.
    FREE_KEYS = tuple(
        f"SFFSDA.{key}"
        for key in (
            *("TRUNCATION", "PRETRAIN", "ADAPT", "GUIDANCE", "LABELS", "HEAD", "SYNTHESIS"),
            *("SCENES.BACKGROUNDS", "BATCH_NORM_PRIOR", "METRICS"),
        )
    )

    @classmethod
    def default_config(cls) -> CfgNode:
        cfg = get_cfg()
        add_sffsda_config(cfg)
        return cfg

    @classmethod
    def check_config(cls, cfg: CfgNode) -> None:
        super().check_config(cfg)
        check_sffsda_config(cfg)

    def gather_training_sets(self) -> dict[Domain, list[Dataset]]:
        sets = super().gather_training_sets()
        cfg = self.cfg
        if not cfg.SFFSDA.SCENES.BACKGROUNDS:
            return sets
        require(cfg, "DATASETS.UNLABELLED", not cfg.DATASETS.UNLABELLED, "empty with backgrounds")
        backgrounds = load_generated(cfg.SFFSDA.SCENES.BACKGROUNDS, cfg)
        frame = cfg.INPUT.TILES.FRAME
        scale = cfg.INPUT.MAX_SIZE_TEST / frame if frame else None
        return sets | {Domain.UNLABELLED: [tiling.at_scale(backgrounds, scale)]}

    def build_training_model(self, detector: Detector) -> nn.Module:
        cfg, shots = self.cfg, self.training_sets.get(Domain.TARGET, [])
        self.guarded = guarded_classes(cfg, detector.classes, shots)
        self._blended_with = []
        if self.guarded or self._sees_too_little():
            self._blended_with = [weight.detach().clone() for weight in detector.parameters()]
        if not self.guarded:
            return detector
        enough = batch_counts(cfg)[Domain.TARGET] >= comm.get_world_size()
        require(
            cfg, "SOLVER.IMS_PER_BATCH", enough, "so large that each process has a target image"
        )
        logger.info(f"Guarding {some_of(self.guarded)}, which the training images do not label.")
        self.training_sets[Domain.TARGET] = [self._with_guarded_boxes(data) for data in shots]
        new = missing_classes(detector.classes, read_checkpoint(cfg.MODEL.WEIGHTS).classes(cfg))
        indices = [detector.classes.index(name) for name in new]
        twins = range(
            comm.get_rank(), batch_counts(cfg).get(Domain.SOURCE, 0), comm.get_world_size()
        )
        return ForgettingGuard(detector, cfg.SFFSDA.GUARD.WEIGHT, indices, len(twins))

    def run_step(self, number: int, rng: np.random.Generator) -> Scalars:
        scalars = super().run_step(number, rng)
        if self._blended_with and number + 1 == self.cfg.SOLVER.MAX_ITER:
            # Wortsman et al., 2022: between the two models there is often a better one.
            share = self.cfg.SFFSDA.GUARD.SOURCE_SHARE
            logger.info(f"The saved weights are {share:.0%} the source detector's.")
            trained = self.step.average.model.parameters()
            for own, source in zip(trained, self._blended_with, strict=True):
                own.detach().lerp_(source, share)
        return scalars

    def forgotten_classes(self) -> list[str]:
        return [] if self.guarded else super().forgotten_classes()

    def build_augmentation(self, sampler: Sampler) -> Augmentation:
        composer = None
        if self.cfg.SFFSDA.SCENES.BACKGROUNDS:
            # One or two finds, repeated in every batch, would become all that a class is.
            guarded = [self.detector.classes.index(name) for name in self.guarded]
            composer = SceneComposer(self.cfg, sampler, left_out=guarded)
        return SceneAugmentation(self.cfg, composer, super().build_augmentation(sampler))

    def open_classes(self) -> list[bool]:
        if self.cfg.SFFSDA.SCENES.BACKGROUNDS:  # whose classes the generated images may lack
            return [False] * len(self.detector.classes)
        return super().open_classes()

    def _sees_too_little(self) -> bool:
        """With few real images, the detector overfits them and the generator's flaws."""
        cfg, sets = self.cfg, self.training_sets
        real_images = sum(len(dataset.records) for dataset in sets.get(Domain.UNLABELLED, []))
        may_guard = _may_guard(cfg, sets.get(Domain.TARGET, []))
        return may_guard and real_images < cfg.SFFSDA.GUARD.ENOUGH_IMAGES

    def _with_guarded_boxes(self, dataset: Dataset) -> Dataset:
        """Add what the source detector sees of the guarded classes, lest it become background."""
        twins = {Path(r["file_name"]).name: r for data in self.data.source for r in data.records}
        looks = [twins.get(Path(r["file_name"]).name, r) for r in dataset.records]
        labeller = CloseUps(self.detector, map(read_image, looks))
        threshold = self.cfg.SFFSDA.LABELS.SCORE_THRESH
        return with_missing_classes(labeller, dataset, self.guarded, threshold, looks)


def guarded_classes(cfg: CfgNode, classes: list[str], shots: list[Dataset]) -> list[str]:
    """Those of a source detector's `classes` that the guard must keep."""
    if not _may_guard(cfg, shots):
        return []
    taught = labelled_classes(shots)
    if cfg.SFFSDA.SCENES.BACKGROUNDS:
        backgrounds = load_generated(cfg.SFFSDA.SCENES.BACKGROUNDS, cfg)
        shown = Counter(
            category
            for record in backgrounds.records_for(backgrounds.classes)
            for category in {box["category_id"] for box in record["annotations"]}
        )
        taught += [backgrounds.classes[i] for i in shown if shown[i] >= _IMAGES_THAT_TEACH]
    return missing_classes(classes, taught)


def _may_guard(cfg: CfgNode, shots: list[Dataset]) -> bool:
    return bool(cfg.SFFSDA.GUARD.ENABLED and cfg.MODEL.FROM_SOURCE_MODEL and shots)
