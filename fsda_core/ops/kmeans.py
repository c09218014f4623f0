from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ._common import as_points, full_precision, squared_distances
from .native import is_native

torch.library.define(
    "fsda::lloyd",
    "(Tensor points, Tensor centers, int max_iter, float tol) -> (Tensor, Tensor, Tensor)",
)


class KMeansResult(NamedTuple):
    centers: Tensor  # [k,d]
    labels: Tensor  # [n], each point's nearest centre
    inertia: Tensor  # the sum of squared distances to those centres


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
    lloyd = torch.ops.fsda.lloyd.default if is_native(x.device) else _lloyd
    return KMeansResult(*lloyd(x, _plus_plus(x, k) if init is None else init, max_iter, tol))


def _lloyd(x: Tensor, centers: Tensor, max_iter: int, tol: float) -> tuple[Tensor, ...]:
    """The reference."""
    with full_precision(x):
        origin = x.mean(0)
        x, centers = x - origin, centers - origin
        settled = tol * x.square().mean()
        for _ in range(max_iter):
            members = F.one_hot(squared_distances(x, centers).argmin(1), len(centers)).to(x.dtype)
            counts = members.sum(0)[:, None]
            previous = centers
            centers = torch.where(counts > 0, members.T @ x / counts.clamp(min=1), centers)
            if (centers - previous).square().sum() <= settled:
                break
        labels = squared_distances(x, centers).argmin(1)
        return centers + origin, labels, (x - centers[labels]).square().sum()


@torch.library.register_fake("fsda::lloyd")
def _(points: Tensor, centers: Tensor, max_iter: int, tol: float) -> tuple[Tensor, ...]:
    labels = points.new_empty(len(points), dtype=torch.int64)
    return points.new_empty(centers.shape), labels, points.new_empty(())


def checked_points(x: Tensor, k: int, init: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Validate the arguments that K-means and EM share, and bring them to one precision."""
    x = as_points(x.detach(), "x")
    if len(x) == 0 or k < 1:
        raise ValueError(f"need at least one point and one cluster, not {len(x)} and {k}")
    if init is not None and init.shape != (k, x.shape[1]):
        raise ValueError(f"init must have shape [{k}, {x.shape[1]}], not {list(init.shape)}")
    return x, None if init is None else init.detach().to(x)


def _plus_plus(x: Tensor, k: int) -> Tensor:
    """Draw each centre with probability proportional to its squared distance from the others."""
    first, *draws = np.random.default_rng(0).random(k).tolist()
    centers = [x[int(first * len(x))][None]]
    nearest = torch.full_like(x[:, 0], torch.inf)
    for draw in draws:
        nearest = nearest.minimum((x - centers[-1]).square_().sum(1))
        mass = nearest.cumsum(0)
        # Counted, as indexing with a number from the device would wait for it.
        centers.append(x[(mass[:-1] < draw * mass[-1]).sum(0, keepdim=True)])
    return torch.cat(centers)
