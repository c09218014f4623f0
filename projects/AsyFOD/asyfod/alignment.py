"""Section 3.2.2: asynchronous distribution alignment."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fsda_core.ops import mmd

from .division import Division


@dataclass(frozen=True)
class Alignment:
    """By default Eq. 9: MMD(dissimilar, stop-gradient(similar + target))."""

    source_set: str = "dissimilar"
    target_set: str = "similar+target"
    stop_gradient: str = "target"
    max_instances: int = 512

    def __call__(self, embeddings: Tensor, division: Division) -> Tensor:
        """Zero, with a zero gradient, when either set is empty."""
        sets = {
            **division._asdict(),
            "source": torch.cat([division.similar, division.dissimilar]),
            "similar+target": torch.cat([division.similar, division.target]),
        }
        source, target = (
            embeddings.index_select(0, self._thinned(sets[name]))
            for name in (self.source_set, self.target_set)
        )
        return mmd(
            source.detach() if self.stop_gradient == "source" else source,
            target.detach() if self.stop_gradient == "target" else target,
        )

    def _thinned(self, members: Tensor) -> Tensor:
        # Every n-th, so that all images of the batch take part.
        return members.sort().values[:: max(1, math.ceil(len(members) / self.max_instances))]
