from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ._common import as_points, full_precision, squared_distances
from ._padding import Packed, centered, pack, real_rows
from .native import is_native

torch.library.define(
    "fsda::lloyd",
    "(Tensor points, Tensor? used, Tensor centers, int max_iter, float tol) "
    "-> (Tensor, Tensor, Tensor)",
)


class KMeansResult(NamedTuple):
    centers: Tensor  # [k,d]
    labels: Tensor  # [n], each point's nearest centre; -1 if it is masked
    inertia: Tensor  # the sum of squared distances to those centres


def kmeans(
    x: Tensor,
    k: int,
    init: Tensor | None = None,
    max_iter: int = 100,
    tol: float = 1e-4,
    mask: Tensor | None = None,
) -> KMeansResult:
    """
    Lloyd's algorithm. Deterministic, and it leaves torch's random state alone.

    The lowest index wins a tie and a centre without points stays where it is, so with fewer than
    `k` distinct points some centres repeat.

    Args:
        x: `[n,d]` points, n >= 1.
        init: `[k,d]` starting centres; by default k-means++ with a fixed seed.
        tol: stop once the centres' summed squared shift is at most `tol` times the mean variance.
        mask: `[n]` bools on the device of `x`. Only these rows count; with none, it is as if there
            were one point at the origin.
    """
    (x, used, places), init = checked_points(x, k, init, mask)
    centers, labels, inertia = cluster(x, used, k, init, max_iter, tol)
    if places is not None:
        labels = F.pad(labels, (1, 0), value=-1)[places]
    return KMeansResult(centers, labels, inertia)


def cluster(
    x: Tensor,
    used: Tensor | None,
    k: int,
    init: Tensor | None = None,
    max_iter: int = 100,
    tol: float = 1e-4,
) -> tuple[Tensor, ...]:
    """:func:`kmeans` on packed points."""
    lloyd = torch.ops.fsda.lloyd.default if is_native(x.device) else _lloyd
    return lloyd(x, used, _plus_plus(x, used, k) if init is None else init, max_iter, tol)


def _lloyd(
    x: Tensor, used: Tensor | None, centers: Tensor, max_iter: int, tol: float
) -> tuple[Tensor, ...]:
    """The reference."""
    with full_precision(x):
        real = real_rows(x, used)
        x, origin = centered(x, real)
        centers, indices = centers - origin, torch.arange(len(centers), device=x.device)[:, None]
        settled = tol * x.square().mean(1).sum() / real.sum()
        done = x.new_zeros((), dtype=torch.bool)
        for _ in range(max_iter):
            members = (squared_distances(x, centers).argmin(1) == indices) * real
            counts = members.sum(1, keepdim=True)
            previous = centers
            centers = torch.where((counts > 0) & ~done, members @ x / counts.clamp(min=1), centers)
            done = (centers - previous).square().sum() <= settled
            if can_stop(done):
                break
        labels = squared_distances(x, centers).argmin(1)
        return centers + origin, labels, (x - centers[labels]).square().sum(1) @ real


def can_stop(done: Tensor) -> bool:
    """Where asking would wait for a GPU or break a graph, the other iterations run to no effect."""
    return done.is_cpu and not torch.compiler.is_compiling() and bool(done)


@torch.library.register_fake("fsda::lloyd")
def _(points: Tensor, used: Tensor | None, centers: Tensor, *_: float) -> tuple[Tensor, ...]:
    labels = points.new_empty(points.shape[0], dtype=torch.int64)
    return points.new_empty(centers.shape), labels, points.new_empty(())


def checked_points(
    x: Tensor, k: int, init: Tensor | None, mask: Tensor | None
) -> tuple[Packed, Tensor | None]:
    """Validate the arguments that K-means and EM share, and bring them to one precision."""
    x = as_points(x.detach(), "x")
    if len(x) == 0 or k < 1:
        raise ValueError(f"need at least one point and one cluster, not {len(x)} and {k}")
    if init is not None and init.shape != (k, x.shape[1]):
        raise ValueError(f"init must have shape [{k}, {x.shape[1]}], not {list(init.shape)}")
    return pack(x, mask, "mask"), None if init is None else init.detach().to(x)


@torch.compiler.assume_constant_result
def _fixed_draws(count: int) -> tuple[float, ...]:
    return tuple(np.random.default_rng(0).random(count).tolist())


def _plus_plus(x: Tensor, used: Tensor | None, k: int) -> Tensor:
    """Draw each centre with probability proportional to its squared distance from the others."""
    first, *draws = _fixed_draws(k)
    nearest = torch.where(real_rows(x, used) > 0, torch.inf, x[:, 0])  # padding is zeros
    centers = [x[int(first * len(x))][None] if used is None else x[(first * used.double()).long()]]
    for draw in draws:
        nearest = nearest.minimum((x - centers[-1]).square_().sum(1))
        mass = nearest.cumsum(0)
        # Counted, as indexing with a number from the device would wait for it.
        centers.append(x[(mass[:-1] < draw * mass[-1]).sum(0, keepdim=True)])
    return torch.cat(centers)
