"""Section 3.2.1: dividing the source instances into target-similar and target-dissimilar."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from fsda_core.ops import fit_gmm, kmeans

# A batch has far fewer target instances than an embedding has dimensions, so the GMM needs a high
# variance floor, and a few instances for each component.
_GMM_VARIANCE_FLOOR = 0.1
_GMM_MIN_INSTANCES_PER_COMPONENT = 3


class Division(NamedTuple):
    """
    Three disjoint sets of instances, as `[K]` masks. An instance in none is fully supervised and
    not aligned. The properties give their indices, for which they wait for the device.
    """

    is_similar: Tensor
    is_dissimilar: Tensor
    is_target: Tensor

    @property
    def similar(self) -> Tensor:
        return self.is_similar.nonzero()[:, 0]

    @property
    def dissimilar(self) -> Tensor:
        return self.is_dissimilar.nonzero()[:, 0]


class SourceDivider(nn.Module):
    """
    Args:
        shot_classes: the classes that have boxes in the shots. The others are not divided: nothing
            says what they look like in the target, and masking would starve them.
    """

    shot_classes: Tensor

    def __init__(
        self,
        estimator: str,
        beta: float,
        num_clusters: int,
        per_class: bool,
        shot_classes: Sequence[int],
    ) -> None:
        super().__init__()
        self.estimator, self.beta = estimator, beta
        self.num_clusters, self.per_class = num_clusters, per_class
        self.register_buffer("shot_classes", torch.tensor([*shot_classes]), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, shot_classes: Sequence[int]) -> "SourceDivider":
        keys = cfg.ASYFOD.DIVISION
        return cls(keys.ESTIMATOR, keys.BETA, keys.NUM_CLUSTERS, keys.PER_CLASS, shot_classes)

    @torch.no_grad()
    def forward(
        self, embeddings: Tensor, classes: Tensor, is_target: Tensor, valid: Tensor | None = None
    ) -> Division:
        """
        `embeddings` is `[K,C]` and the others are `[K]`; `valid` is False for padding. With no
        target instance, none is divided.
        """
        classes, is_target, shot_classes = (
            x.to(embeddings.device) for x in (classes, is_target, self.shot_classes)
        )
        valid = torch.ones_like(is_target) if valid is None else valid
        target = valid & is_target
        source = valid & ~is_target & (classes[:, None] == shot_classes).any(1) & target.any()
        # In order of group, and within each of distance. Those not to be divided come first.
        groups = torch.where(source, classes * self.per_class, -1)
        order = self.distances(embeddings, target).argsort(stable=True)
        groups, by_group = groups[order].sort(stable=True)
        starts, ends = (torch.searchsorted(groups, groups, right=end) for end in (False, True))
        count = (self.beta * (ends - starts).double()).round().clamp(min=1)
        among_nearest = torch.arange(len(groups), device=groups.device) - starts < count
        near = torch.zeros_like(source).scatter(0, order[by_group], among_nearest)
        return Division(source & near, source & ~near, target)

    def distances(self, embeddings: Tensor, is_target: Tensor) -> Tensor:
        """`[K]`: d of Eq. 3 for each embedding, or something that ranks them as d does."""
        if self.estimator == "kmeans":
            centers = kmeans(embeddings, self.num_clusters, mask=is_target).centers  # Eq. 5
        else:  # Eq. 4, which prints a sum but means this
            total = embeddings.where(is_target[:, None], 0).sum(0, keepdim=True)
            centers = total / is_target.sum().clamp(min=1)
        distances = (embeddings[:, None] - centers).norm(dim=2).amin(dim=1)
        if self.estimator != "gmm":
            return distances
        mixture = fit_gmm(
            embeddings, self.num_clusters, variance_floor=_GMM_VARIANCE_FLOOR, mask=is_target
        )
        enough = is_target.sum() >= _GMM_MIN_INSTANCES_PER_COMPONENT * self.num_clusters
        # Eq. 6; 1 / density itself would overflow.
        return torch.where(enough, -mixture.log_prob(embeddings), distances)
