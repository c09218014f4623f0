"""Training batches. Each is a function of the seed and the step, so a resumed run repeats none."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch.utils import data

from ..config import require
from ..errors import UserError
from .pool import ImagePool
from .sample import Domain, Sample

Augmentation = Callable[[Sample, Domain, np.random.Generator], Sample]
Batch = list[dict[str, Any]]

_ORDER_STREAM, _AUGMENTATION_STREAM = 1, 2


def batch_counts(cfg: CfgNode) -> dict[Domain, int]:
    """How many images of a batch each domain gets. Every process must get some of each."""
    size, processes = cfg.SOLVER.IMS_PER_BATCH, comm.get_world_size()
    counts = {Domain[name.upper()]: size for name in cfg.DATALOADER.DOMAINS}
    if len(counts) == 2:
        target = min(max(round(size * cfg.DATALOADER.TARGET_SHARE), 1), size - 1)
        counts = {Domain.SOURCE: size - target, Domain.TARGET: target}
    shareable = size % processes == 0 and min(counts.values()) >= processes
    expectation = f"a multiple of {processes} that gives each process an image of each domain"
    require(cfg, "SOLVER.IMS_PER_BATCH", shareable, expectation)
    return counts


class Batches(data.Dataset):
    """
    `batches[step]` is this process's part of that step's batch, in Detectron2's input format.

    Each input also has the `domain` of the image that it was built around. Its `instances` have
    `gt_domain`, which can differ from box to box once augmentation mixes the domains.
    """

    def __init__(
        self,
        pool: ImagePool,
        augmentation: Augmentation,
        counts: Mapping[Domain, int],
        seed: int,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.pool = pool
        self.augmentation = augmentation
        self.counts = counts
        self.seed = seed
        places = [(domain, place) for domain, count in counts.items() for place in range(count)]
        self.places = places[rank::world_size]

    def __getitem__(self, step: int) -> Batch | UserError:
        try:
            return [
                self._input(domain, step * self.counts[domain] + i) for domain, i in self.places
            ]
        except UserError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback

    def stream(self, steps: range, num_workers: int) -> Iterator[Batch]:
        loader = data.DataLoader(
            self, batch_size=None, sampler=steps, num_workers=num_workers, collate_fn=_unchanged
        )
        for batch in loader:
            if isinstance(batch, UserError):
                raise batch
            yield batch

    def _input(self, domain: Domain, position: int) -> dict[str, Any]:
        size = len(self.pool.records[domain])
        epoch, place = divmod(position, size)
        first = self.pool.get(domain, int(_epoch_order(self.seed, domain, epoch, size)[place]))
        rng = np.random.default_rng([self.seed, _AUGMENTATION_STREAM, domain, position])
        sample = self.augmentation(first, domain, rng)
        image = torch.from_numpy(sample.image).permute(2, 0, 1)
        return {"image": image, "instances": sample.instances(), "domain": domain}


@lru_cache(maxsize=8)
def _epoch_order(seed: int, domain: Domain, epoch: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, _ORDER_STREAM, domain, epoch]).permutation(size)


def _unchanged(batch: Any) -> Any:
    return batch
