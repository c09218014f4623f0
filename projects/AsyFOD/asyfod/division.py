"""Section 3.2.1: dividing the source instances into target-similar and target-dissimilar."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fsda_core.ops import fit_gmm, kmeans

# A batch has far fewer target instances than an embedding has dimensions, so the GMM needs a high
# variance floor, and a few instances for each component.
_GMM_VARIANCE_FLOOR = 0.1
_GMM_MIN_INSTANCES_PER_COMPONENT = 3


class Division(NamedTuple):
    """Three disjoint `[K]` masks. An instance in none is fully supervised and not aligned."""

    similar: Tensor
    dissimilar: Tensor
    target: Tensor


@dataclass(frozen=True)
class SourceDivider:
    """
    Attributes:
        shot_classes: the classes that have boxes in the shots. The others are not divided: nothing
            says what they look like in the target, and masking would starve them.
    """

    estimator: str
    beta: float
    num_clusters: int
    per_class: bool
    shot_classes: tuple[int, ...]

    @torch.no_grad()
    def __call__(self, embeddings: Tensor, classes: Tensor, is_target: Tensor) -> Division:
        """`embeddings` is `[K,C]`, the others `[K]`. With no target instance, none is divided."""
        source = ~is_target & torch.isin(classes, classes.new_tensor(self.shot_classes))
        source &= is_target.any()
        similar = torch.zeros_like(source)
        if source.any():
            distances = self.distances(embeddings, embeddings[is_target])
            groups = [source]
            if self.per_class:
                groups = [source & (classes == index) for index in classes[source].unique()]
            for group in groups:
                members = group.nonzero()[:, 0]
                count = max(1, round(self.beta * len(members)))
                similar[members[distances[members].argsort(stable=True)[:count]]] = True
        return Division(similar, source & ~similar, is_target)

    def distances(self, embeddings: Tensor, target: Tensor) -> Tensor:
        """`[K]`: d of Eq. 3 for each embedding, or something that ranks them as d does."""
        enough_for_gmm = len(target) >= _GMM_MIN_INSTANCES_PER_COMPONENT * self.num_clusters
        if self.estimator == "gmm" and enough_for_gmm:
            mixture = fit_gmm(target, self.num_clusters, variance_floor=_GMM_VARIANCE_FLOOR)
            return -mixture.log_prob(embeddings)  # Eq. 6; 1 / density itself would overflow
        if self.estimator == "kmeans":
            centers = kmeans(target, min(self.num_clusters, len(target))).centers  # Eq. 5
        else:
            centers = target.mean(0, keepdim=True)  # Eq. 4, which prints a sum but means this
        return (embeddings[:, None] - centers).norm(dim=2).amin(dim=1)
