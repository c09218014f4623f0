"""Distance consistency (Eq. 1): images that were alike before restyling stay alike."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

# At 256 pixels, whose last layer is 12: from layer 6 on at first, and later up to layer 8.
_FIRST_DEEP, _LAST_SHALLOW = 6 / 12, 8 / 12


def consistency_layers(layers: int, frozen: int, progress: float) -> range:
    """The layers to compare once the share `progress` of the run is done. None is frozen."""
    last = layers - 1
    if progress < 0.5:
        return range(max(round(_FIRST_DEEP * last), frozen), layers)
    return range(max(1, frozen), max(round(_LAST_SHALLOW * last), frozen) + 1)


def distance_consistency(
    original: Sequence[Tensor], restyled: Sequence[Tensor], layer_of_row: Sequence[int]
) -> Tensor:
    """
    KL(original || restyled) between each sample's similarities to the others, averaged over all
    N(N - 1) of them. The first two arguments hold each layer's `[N,...]` activations.
    """

    def log_distributions(activations: Sequence[Tensor]) -> Tensor:
        rows = []
        for row, layer in enumerate(layer_of_row):
            units = F.normalize(activations[layer].flatten(1))
            similarities = units @ units[row]
            rows.append(torch.cat([similarities[:row], similarities[row + 1 :]]))
        return torch.stack(rows).log_softmax(1)

    p, q = log_distributions(original), log_distributions(restyled)
    return F.kl_div(q, p, reduction="none", log_target=True).mean()
