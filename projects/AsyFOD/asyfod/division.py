"""Section 3.2.1: dividing the source instances into target-similar and target-dissimilar."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor

from fsda_core.devices import send
from fsda_core.ops import fit_gmm, kmeans

# A batch has far fewer target instances than an embedding has dimensions, so the GMM needs a high
# variance floor, and a few instances for each component.
_GMM_VARIANCE_FLOOR = 0.1
_GMM_MIN_INSTANCES_PER_COMPONENT = 3


class Division(NamedTuple):
    """
    Three disjoint sets of instances, as indices: the CPU knows their lengths without asking the
    GPU. An instance in none is fully supervised and not aligned.
    """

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

    @classmethod
    def from_config(cls, cfg: CfgNode, shot_classes: Sequence[int]) -> "SourceDivider":
        keys = cfg.ASYFOD.DIVISION
        return cls(keys.ESTIMATOR, keys.BETA, keys.NUM_CLUSTERS, keys.PER_CLASS, (*shot_classes,))

    @torch.no_grad()
    def __call__(self, embeddings: Tensor, classes: Tensor, is_target: Tensor) -> Division:
        """
        `embeddings` is `[K,C]`. The others are `[K]`, on the CPU. With no target instance, none is
        divided.
        """

        def members(mask: Tensor) -> Tensor:
            return send(mask.nonzero()[:, 0], embeddings.device)

        source = ~is_target & torch.isin(classes, classes.new_tensor(self.shot_classes))
        target = members(is_target)
        if not (source.any() and is_target.any()):
            return Division(target[:0], target[:0], target)
        distances = self.distances(embeddings, embeddings[target])
        groups = [source]
        if self.per_class:
            groups = [source & (classes == index) for index in classes[source].unique()]
        similar, dissimilar = [], []
        for group in map(members, groups):
            nearest_first = group[distances[group].argsort(stable=True)]
            count = max(1, round(self.beta * len(group)))
            similar.append(nearest_first[:count])
            dissimilar.append(nearest_first[count:])
        return Division(torch.cat(similar), torch.cat(dissimilar), target)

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
        exact = "donot_use_mm_for_euclid_dist"
        return torch.cdist(embeddings, centers, compute_mode=exact).amin(dim=1)
