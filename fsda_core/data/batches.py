"""Training batches. Each is a function of the seed and the step, so a resumed run repeats none."""

import signal
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch.utils import data

from ..config import require
from ..errors import UserError
from ..stopping import SIGNALS
from .pool import ImagePool
from .sample import Domain, Sample, Unlabelled

Augmentation = Callable[[Sample, Domain, np.random.Generator], Sample]
Batch = list[dict[str, Any]]

_AUGMENTATION_STREAM = 2


def uses_unlabelled(cfg: CfgNode) -> bool:
    return bool(cfg.DATASETS.UNLABELLED) and "target" in cfg.DATALOADER.DOMAINS


def batch_counts(cfg: CfgNode) -> dict[Domain, int]:
    """How many images of a batch each domain gets."""
    size, processes = cfg.SOLVER.IMS_PER_BATCH, comm.get_world_size()
    counts = {Domain[name.upper()]: size for name in cfg.DATALOADER.DOMAINS}
    if len(counts) == 2:
        target = min(max(round(size * cfg.DATALOADER.TARGET_SHARE), 1), size - 1)
        counts = {Domain.SOURCE: size - target, Domain.TARGET: target}
    if uses_unlabelled(cfg):
        first = min(counts)  # the source, if there is one, gives up its places
        require(cfg, "SOLVER.IMS_PER_BATCH", counts[first] > 1, "larger for unlabelled images")
        count = min(max(round(size * cfg.MEAN_TEACHER.SHARE), 1), counts[first] - 1)
        counts |= {first: counts[first] - count, Domain.UNLABELLED: count}
    require(cfg, "SOLVER.IMS_PER_BATCH", size % processes == 0, f"a multiple of {processes}")
    return counts


class Batches(data.Dataset):
    """
    `batches[step]` is this process's part of that step's batch, in Detectron2's input format.

    Each input also has the `domain` of the image that it was built around. Its `instances` have
    `gt_domain`, which can differ from box to box once augmentation mixes the domains. If
    the shots leave classes unlabelled, an input with parts of them has `unlabelled`. Unlabelled
    images come as they are, for the mean teacher.
    """

    def __init__(
        self,
        pool: ImagePool,
        augmentation: Augmentation,
        counts: Mapping[Domain, int],
        seed: int,
        rank: int = 0,
        world_size: int = 1,
        unlabelled_classes: Sequence[int] = (),
    ) -> None:
        self.pool = pool
        self.augmentation = augmentation
        self.counts = counts
        self.seed = seed
        self.unlabelled_classes = unlabelled_classes
        places = [(domain, place) for domain, count in counts.items() for place in range(count)]
        self.places = places[rank::world_size]

    def __getitem__(self, step: int) -> Batch | UserError:
        self.pool.begin_step(self.seed, step)
        try:
            return [
                self._input(domain, step * self.counts[domain] + i) for domain, i in self.places
            ]
        except UserError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback

    def files(self, step: int) -> list[str]:
        """All the images that went into a step's batch."""
        self[step]
        return list(dict.fromkeys(self.pool.files))

    def stream(self, steps: range, num_workers: int) -> Generator[Batch, None, None]:
        loader = data.DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=num_workers,
            collate_fn=_unchanged,
            worker_init_fn=_leave_signals_to_the_trainer,
        )
        for batch in loader:
            if isinstance(batch, UserError):
                raise batch
            yield batch

    def _input(self, domain: Domain, position: int) -> dict[str, Any]:
        rng = np.random.default_rng([self.seed, _AUGMENTATION_STREAM, domain, position])
        sample = self.pool.in_order(domain, position, rng)
        if domain != Domain.UNLABELLED:
            sample = self.augmentation(sample, domain, rng)
        return training_input(sample, domain, self.unlabelled_classes)


def training_input(sample: Sample, domain: Domain, open_classes: Sequence[int]) -> dict[str, Any]:
    """`open_classes` are those that may lack a box in the sample's `open_areas`."""
    image = torch.from_numpy(sample.image).permute(2, 0, 1)
    inputs = {"image": image, "instances": sample.instances(), "domain": domain}
    if open_classes and len(sample.open_areas):
        areas, classes = torch.tensor(sample.open_areas), torch.tensor(open_classes)
        inputs["unlabelled"] = Unlabelled(areas.float(), classes)
    return inputs


def _leave_signals_to_the_trainer(_: int) -> None:
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _unchanged(batch: Any) -> Any:
    return batch
