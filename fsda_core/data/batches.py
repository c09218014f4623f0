"""Training batches. Each is a function of the seed and the step, so a resumed run repeats none."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor

from ..config import require
from .collage import Augmentation, Collage, Dice, Kind, Pieces
from .painting import Painting, paint
from .pool import ImagePool
from .sampling import Sampler
from .targets import Batch, Domain, Targets

_AUGMENTATION_STREAM = 2
_STEPS_AHEAD = 4  # whose images are decoded while a GPU works


def uses_unlabelled(cfg: CfgNode) -> bool:
    return bool(cfg.DATASETS.UNLABELLED) and "target" in cfg.DATALOADER.DOMAINS


def batch_counts(cfg: CfgNode, unlabelled_per_shot: float = 0.0) -> dict[Domain, int]:
    """
    How many images of a batch each domain gets.

    Args:
        unlabelled_per_shot: how many times as many as the shots the model-labelled images are.
            None is shown more often than a shot would be without them. The shots keep at most half
            of the other places, or a long stage would learn them by heart.
    """
    size, processes = cfg.SOLVER.IMS_PER_BATCH, comm.get_world_size()
    counts = {Domain[name.upper()]: size for name in cfg.DATALOADER.DOMAINS}
    if len(counts) == 2:
        target = min(max(round(size * cfg.DATALOADER.TARGET_SHARE), 1), size - 1)
        counts = {Domain.SOURCE: size - target, Domain.TARGET: target}
    if uses_unlabelled(cfg):
        require(cfg, "SOLVER.IMS_PER_BATCH", size > len(counts), "larger for unlabelled images")
    if unlabelled_per_shot:
        wanted = min(size * cfg.TEACHER.SHARE, unlabelled_per_shot * counts[Domain.TARGET])
        rest = size - min(max(round(wanted), 1), size - len(counts))
        shots = min(counts[Domain.TARGET], rest // len(counts))
        places = rest - shots, shots, size - rest
        counts = {domain: count for domain, count in zip(Domain, places, strict=True) if count}
    require(cfg, "SOLVER.IMS_PER_BATCH", size % processes == 0, f"a multiple of {processes}")
    return counts


class Plan(NamedTuple):
    """A :class:`Batch` before its images are painted. It is small, and made on the CPU."""

    painting: Painting
    targets: Targets
    domains: Tensor
    step: Tensor

    def painted(self, pool: Tensor) -> Batch:
        return Batch(paint(self.painting, pool), *self[1:])


class Batches:
    """
    Plans this process's part of each step's batch. Every process lays out the whole batch, so all
    pad alike and their number does not change the images.

    Args:
        open_classes: `[C]`, those that the shots do not label.
        steady: keep the padded shapes from step to step, as a captured step needs. They grow when
            a batch does not fit, so no box is ever lost. Otherwise each batch has its own.
    """

    def __init__(
        self,
        sampler: Sampler,
        pool: ImagePool,
        augmentation: Augmentation,
        counts: Mapping[Domain, int],
        open_classes: Tensor,
        steady: bool = False,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.sampler, self.pool, self.augmentation = sampler, pool, augmentation
        self.counts, self.open_classes = counts, open_classes
        self.steady, self._own = steady, slice(rank, None, world_size)
        self._places = {"boxes": 1, "regions": 0}

    def stream(self, steps: Sequence[int]) -> Iterator[Plan]:
        """Each plan holds until the next is taken."""

        def begin(step: int) -> tuple[int, Collage, Collage]:
            with torch.inference_mode():  # which makes small ops cheaper
                own = (collage := self.collage(step)).rows(self._own)
                if ahead:
                    self.pool.request(own.sheets)
            return step, collage, own

        ahead = 0 if self.pool.pixels.is_cpu else _STEPS_AHEAD  # a CPU has no core to spare
        upcoming = map(begin, steps)
        waiting = deque(islice(upcoming, ahead))
        for _ in steps:
            waiting.extend(islice(upcoming, 1))
            step, collage, own = waiting.popleft()
            targets = self._targets(collage).rows(self._own)
            yield Plan(self._painting(own), targets, own.domains, torch.tensor(step))

    def collage(self, step: int) -> Collage:
        dice = Dice(self.sampler.seed, _AUGMENTATION_STREAM, step)
        first = self.sampler.in_order(self.counts, step, dice)
        draw = partial(self.sampler.draw, counts=self.counts, step=step, dice=dice)
        return self.augmentation(first, draw, dice)

    def files(self, step: int) -> list[str]:
        """All the images that went into this process's part of a step's batch."""
        sheets = self.collage(step).rows(self._own).sheets
        images = torch.cat([sheet.images[sheet.shown()] for sheet in sheets]).unique()
        return [str(self.sampler.records[index]["file_name"]) for index in images]

    def _painting(self, collage: Collage) -> Painting:
        width, height = collage.sizes.amax(0).ceil().long().tolist()
        strokes = self.pool.strokes(collage.sheets)
        return Painting((height, width), strokes, collage.fades, collage.fill, collage.colours)

    def _targets(self, collage: Collage) -> Targets:
        labels = collage.labels
        boxes = self._packed("boxes", labels, labels.objects())
        regions = self._packed("regions", labels, labels.shown() & (labels.kinds >= Kind.IGNORED))
        valid = boxes.shown()
        return Targets(
            boxes=boxes.visible,
            classes=boxes.classes,
            valid=valid,
            domains=boxes.domains,
            model_labelled=valid & (boxes.kinds == Kind.MODEL_LABELLED),
            class_weights=torch.ones(valid.shape),
            box_weights=torch.ones(valid.shape),
            ignored=regions.visible,
            ignored_classes=(regions.kinds == Kind.IGNORED)[..., None] | self.open_classes,
            image_weights=torch.ones(len(collage)),
            sizes=collage.sizes,
        )

    def _packed(self, name: str, labels: Pieces, kept: Tensor) -> Pieces:
        needed = int(kept.sum(1).max())
        if self.steady and needed > self._places[name]:
            self._places[name] = 2 * needed + 8  # so that it seldom grows again
        return labels.packed(kept, max(needed, self._places[name]))
