"""The AcroFOD baseline's directed optimisation, which filters whole images."""

import torch
from torch import Tensor

from fsda_core.devices import send
from fsda_core.engine.gathering import gather_rows


@torch.no_grad()
def far_source_images(feature_map: Tensor, is_target: Tensor, share: float) -> Tensor:
    """
    `[N,C,H,W]` and, on the CPU, `[N]` -> an `[N]` mask of the `share` of source images whose mean
    feature is farthest from the target images' mean: at least one, and never all.

    AcroFOD ranks a whole epoch at once, which it has to hold in memory. This ranks each batch.
    """
    device = feature_map.device
    embeddings, (is_target,), own = gather_rows(feature_map.float().mean(dim=(2, 3)), [is_target])
    far = torch.zeros(len(is_target), dtype=torch.bool, device=device)
    if is_target.any() and not is_target.all():
        source, target = (send(mask.nonzero()[:, 0], device) for mask in (~is_target, is_target))
        distances = (embeddings[source] - embeddings[target].mean(0)).norm(dim=1)
        count = min(max(1, round(share * len(source))), len(source) - 1)
        far.index_fill_(0, source[distances.topk(count).indices], True)
    return far[own]
