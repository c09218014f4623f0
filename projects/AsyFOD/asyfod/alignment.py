"""Section 3.2.2: asynchronous distribution alignment."""

from dataclasses import dataclass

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
        similar, dissimilar, target = division
        sets = {
            "similar": similar,
            "dissimilar": dissimilar,
            "target": target,
            "source": similar | dissimilar,
            "similar+target": similar | target,
        }
        x, x_mask = self._thinned(embeddings, sets[self.source_set])
        y, y_mask = self._thinned(embeddings, sets[self.target_set])
        return mmd(
            x.detach() if self.stop_gradient == "source" else x,
            y.detach() if self.stop_gradient == "target" else y,
            x_mask=x_mask,
            y_mask=y_mask,
        )

    def _thinned(self, embeddings: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
        """At most `max_instances` rows, and which of them are members."""
        # Every n-th, so that all images of the batch take part.
        stride = ((members.sum() - 1) // self.max_instances + 1).clamp(min=1)
        kept = members & ((members.cumsum(0) - 1) % stride == 0)
        rows = kept.byte().argsort(descending=True, stable=True)[: self.max_instances]
        return embeddings.index_select(0, rows), kept[rows]
