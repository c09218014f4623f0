"""Learning from unlabelled target images (Tarvainen and Valpola, 2017)."""

from collections.abc import Sequence

import numpy as np
import torch
from detectron2.config import CfgNode

from ..data.batches import Batch, training_input
from ..data.pool import ImagePool
from ..data.sample import Domain, Sample
from ..modeling import Detector

_TEACHER_STREAM = 3


class MeanTeacher:
    """
    Turns a batch's unlabelled images into labelled ones. The teacher sees each whole and plain, and
    the student gets it augmented, so it learns to find the teacher's boxes in harder images.

    Nothing is kept between steps, so a resumed run needs only the teacher's weights.
    """

    def __init__(self, cfg: CfgNode, teacher: Detector) -> None:
        """`teacher` is the student's moving average, which the trainer updates in place."""
        self.teacher = teacher.for_prediction(cfg.MEAN_TEACHER.IGNORE_THRESH)
        self.threshold = cfg.MEAN_TEACHER.SCORE_THRESH
        self.seed = cfg.SEED
        self.pool = _StepPool(teacher.pool_side(cfg))
        self.augmentation = teacher.build_augmentation(cfg, self.pool)

    def __call__(self, batch: Batch, step: int, rank: int = 0) -> Batch:
        self.pool.begin_step(self.seed, step)
        self.pool.samples = [self.label(x) for x in batch if x["domain"] == Domain.UNLABELLED]
        rng = np.random.default_rng([self.seed, _TEACHER_STREAM, step, rank])
        samples = (self.augmentation(first, Domain.TARGET, rng) for first in self.pool.samples)
        every_class = range(len(self.teacher.classes))
        return [
            *(inputs for inputs in batch if inputs["domain"] != Domain.UNLABELLED),
            *(training_input(sample, Domain.UNLABELLED, every_class) for sample in samples),
        ]

    @torch.no_grad()
    def label(self, inputs: dict) -> Sample:
        """Confident boxes become labels. The doubtful ones are neither object nor background."""
        found = self.teacher([{"image": inputs["image"]}])[0]["instances"].to("cpu")
        boxes, sure = found.pred_boxes.tensor.numpy(), found.scores.numpy() >= self.threshold
        return Sample(
            image=inputs["image"].permute(1, 2, 0).numpy(),
            boxes=boxes[sure],
            classes=found.pred_classes.numpy()[sure],
            domains=np.full(sure.sum(), Domain.TARGET, np.int64),
            open_areas=boxes[~sure],
        )


class _StepPool(ImagePool):
    """The images that the teacher has just labelled, from which mosaics are built."""

    samples: Sequence[Sample] = ()

    def __init__(self, long_side: int) -> None:
        super().__init__({}, long_side, cache_bytes=0)

    def draw(self, domain: Domain, rng: np.random.Generator) -> Sample:
        return self.samples[int(rng.integers(len(self.samples)))]
