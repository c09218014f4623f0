"""The AcroFOD baseline's directed optimisation, which filters whole images."""

import torch
from torch import Tensor

from fsda_core.engine.gathering import gather_rows, own_rows


@torch.no_grad()
def far_source_images(feature_map: Tensor, is_target: Tensor, share: float) -> Tensor:
    """
    `[N,C,H,W]` and `[N]` -> an `[N]` mask of the `share` of source images whose mean feature is
    farthest from the target images' mean: at least one, and never all.

    AcroFOD ranks a whole epoch at once, which it has to hold in memory. This ranks each batch.
    """
    embeddings, is_target = map(gather_rows, (feature_map.float().mean(dim=(2, 3)), is_target))
    centre = (embeddings * is_target[:, None]).sum(0) / is_target.sum().clamp(min=1)
    distances = (embeddings - centre).norm(dim=1).masked_fill(is_target, -1)
    sources = (~is_target).sum()
    count = (share * sources.double()).round().clamp(min=1).minimum(sources - 1)
    ranks = distances.argsort(descending=True, stable=True).argsort()
    return own_rows((ranks < count) & is_target.any())
