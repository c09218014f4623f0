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
    original: Sequence[Tensor], restyled: Sequence[Tensor], layer_of_row: Tensor
) -> Tensor:
    """
    KL(original || restyled) between each sample's similarities to the others, averaged over all
    N(N - 1) of them. The first two arguments hold each layer's `[N,...]` activations.
    """
    rows = torch.arange(len(layer_of_row), device=layer_of_row.device)[:, None]
    others = (rows + rows[1:].T) % len(rows)

    def log_distributions(activations: Sequence[Tensor]) -> Tensor:
        # Of every layer, so that the work does not depend on which are chosen.
        vectors = (layer.movedim(1, -1).flatten(1) for layer in activations)
        products = torch.stack([x @ x.T for x in vectors])
        scales = (products.diagonal(0, 1, 2) + 1e-12).rsqrt()
        cosines = products * scales[:, :, None] * scales[:, None]
        chosen = cosines.gather(0, layer_of_row[None, :, None].expand(1, -1, len(rows)))[0]
        return chosen.gather(1, others).log_softmax(1)

    p, q = log_distributions(original), log_distributions(restyled)
    return F.kl_div(q, p, reduction="none", log_target=True).mean()
