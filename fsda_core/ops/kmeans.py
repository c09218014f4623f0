from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ._common import as_points, check_implementation, full_precision, squared_distances


class KMeansResult(NamedTuple):
    centers: Tensor  # [k,d]
    labels: Tensor  # [n], each point's nearest centre
    inertia: Tensor  # the sum of squared distances to those centres


@torch.no_grad()
def kmeans(
    x: Tensor, k: int, init: Tensor | None = None, max_iter: int = 100, tol: float = 1e-4
) -> KMeansResult:
    """
    Lloyd's algorithm. Deterministic, and it leaves torch's random state alone.

    The lowest index wins a tie and a centre without points stays where it is, so with fewer than
    `k` distinct points some centres repeat.

    Args:
        x: `[n,d]` points, n >= 1.
        init: `[k,d]` starting centres; by default k-means++ with a fixed seed.
        tol: stop once the centres' summed squared shift is at most `tol` times the mean variance.
    """
    x, init = checked_points(x, k, init)
    with full_precision(x):
        origin = x.mean(0)
        x = x - origin
        centers = _plus_plus(x, k) if init is None else init - origin
        settled = tol * x.square().mean()
        for _ in range(max_iter):
            members = F.one_hot(squared_distances(x, centers).argmin(1), k).to(x.dtype)
            counts = members.sum(0)[:, None]
            previous = centers
            centers = torch.where(counts > 0, members.T @ x / counts.clamp(min=1), centers)
            if (centers - previous).square().sum() <= settled:
                break
        labels = squared_distances(x, centers).argmin(1)
        return KMeansResult(centers + origin, labels, (x - centers[labels]).square().sum())


def checked_points(x: Tensor, k: int, init: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Validate the arguments that K-means and EM share, and bring them to one precision."""
    check_implementation()
    x = as_points(x, "x")
    if len(x) == 0 or k < 1:
        raise ValueError(f"need at least one point and one cluster, not {len(x)} and {k}")
    if init is not None and init.shape != (k, x.shape[1]):
        raise ValueError(f"init must have shape [{k}, {x.shape[1]}], not {list(init.shape)}")
    return x, None if init is None else init.to(x)


def _plus_plus(x: Tensor, k: int) -> Tensor:
    """Draw each centre with probability proportional to its squared distance from the others."""
    draws = torch.rand(k, generator=torch.Generator().manual_seed(0)).to(x)
    centers = [x[int(draws[0] * len(x))]]
    nearest = torch.full_like(x[:, 0], torch.inf)
    for draw in draws[1:]:
        nearest = nearest.minimum((x - centers[-1]).square().sum(1))
        mass = nearest.cumsum(0)
        centers.append(x[torch.searchsorted(mass, draw * mass[-1]).clamp(max=len(x) - 1)])
    return torch.stack(centers)
