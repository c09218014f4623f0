import math
from typing import NamedTuple

import torch
from torch import Tensor

from ._common import as_points, full_precision
from ._padding import centered, real_rows
from .kmeans import can_stop, checked_points, cluster
from .native import is_native

torch.library.define(
    "fsda::em",
    "(Tensor points, Tensor? used, Tensor means, bool full, int max_iter, float tol, "
    "float variance_floor) -> (Tensor, Tensor, Tensor)",
)


class GaussianMixture(NamedTuple):
    weights: Tensor  # [k], summing to 1
    means: Tensor  # [k,d]
    covariances: Tensor  # [k,d] if diagonal, [k,d,d] if full

    def log_prob(self, y: Tensor) -> Tensor:
        """`[m,d]` -> `[m]`: the mixture's log-density."""
        y = as_points(y, "y", self.means.shape[1]).to(self.means.dtype)
        with full_precision(y):
            return _joint_log_prob(self, y).logsumexp(0)


def fit_gmm(
    x: Tensor,
    k: int,
    init: Tensor | None = None,
    covariance: str = "diag",
    max_iter: int = 100,
    tol: float = 1e-3,
    variance_floor: float = 1e-6,
    mask: Tensor | None = None,
) -> GaussianMixture:
    """
    Fit a Gaussian mixture by expectation-maximisation. Deterministic.

    Components start with equal weights and the per-dimension variance of all points.

    Args:
        x: `[n,d]` points, n >= 1.
        init: `[k,d]` starting means; by default the centres of :func:`kmeans`.
        covariance: "diag" or "full".
        tol: stop once the mean log-likelihood changes by less than this.
        variance_floor: added to every variance, as a fraction of the points' mean variance, so
            that a component with one point keeps a finite density at any scale.
        mask: as in :func:`kmeans`.
    """
    (x, used, _), init = checked_points(x, k, init, mask)
    if covariance not in ("diag", "full"):
        raise ValueError(f"covariance must be 'diag' or 'full', not {covariance!r}")
    if not variance_floor > 0:
        raise ValueError(f"variance_floor must be positive, not {variance_floor}")
    means = cluster(x, used, k)[0] if init is None else init
    em = torch.ops.fsda.em.default if is_native(x.device) else _em
    if covariance == "diag":
        return GaussianMixture(*em(x, used, means, False, max_iter, tol, variance_floor))
    # Few points in many dimensions give covariances that float32 cannot factorise.
    weights, means, covariances = em(
        x.double(), used, means.double(), True, max_iter, tol, variance_floor
    )
    return GaussianMixture(weights.to(x.dtype), means.to(x.dtype), covariances)


def _em(
    x: Tensor,
    used: Tensor | None,
    means: Tensor,
    full: bool,
    max_iter: int,
    tol: float,
    variance_floor: float,
) -> GaussianMixture:
    """The reference."""
    with full_precision(x):
        k, real = len(means), real_rows(x, used)
        x, origin = centered(x, real)
        variances = x.square().sum(0) / real.sum()
        floor = variance_floor * torch.where(variances.any(), variances.mean(), 1.0)
        start = (variances + floor).repeat(k, 1)
        mixture = GaussianMixture(
            x.new_full((k,), 1 / k), means - origin, start.diag_embed() if full else start
        )
        previous, done = x.new_full((), -math.inf), x.new_zeros((), dtype=torch.bool)
        for _ in range(max_iter):
            joint = _joint_log_prob(mixture, x)
            updated = _maximise(x, joint.softmax(0) * real, floor, full)
            pairs = zip(mixture, updated, strict=True)
            mixture = GaussianMixture(*[torch.where(done, old, new) for old, new in pairs])
            likelihood = joint.logsumexp(0) @ real / real.sum()
            done, previous = done | ((likelihood - previous).abs() < tol), likelihood
            if can_stop(done):
                break
        return GaussianMixture(mixture.weights, mixture.means + origin, mixture.covariances)


@torch.library.register_fake("fsda::em")
def _(x: Tensor, used: Tensor | None, means: Tensor, full: bool, *_: float) -> tuple[Tensor, ...]:
    k, d = means.shape
    return x.new_empty(k), x.new_empty(k, d), x.new_empty((k, d, d) if full else (k, d))


def _joint_log_prob(mixture: GaussianMixture, x: Tensor) -> Tensor:
    """`[k,n]`: the log of each component's weight times its density at each point."""
    weights, means, covariances = mixture
    offsets = (x - means[:, None]).to(covariances.dtype)  # [k,n,d]
    if covariances.ndim == 2:
        scales = covariances.sqrt()
        whitened = offsets / scales[:, None]
    else:
        cholesky = torch.linalg.cholesky_ex(covariances).L
        scales = cholesky.diagonal(dim1=1, dim2=2)
        whitened = torch.linalg.solve_triangular(cholesky, offsets.mT, upper=False).mT
    log_peak = weights.log() - scales.log().sum(1) - x.shape[1] / 2 * math.log(2 * math.pi)
    return (log_peak[:, None] - whitened.square().sum(2) / 2).to(x.dtype)


def _maximise(x: Tensor, responsibilities: Tensor, floor: Tensor, full: bool) -> GaussianMixture:
    counts = responsibilities.sum(1) + 10 * torch.finfo(x.dtype).eps
    shares = responsibilities / counts[:, None]  # [k,n]
    means = shares @ x
    offsets = x - means[:, None]
    weighted = shares[:, :, None] * offsets
    if full:
        covariances = weighted.mT @ offsets + floor.expand(x.shape[1]).diag()
    else:
        covariances = (weighted * offsets).sum(1) + floor
    return GaussianMixture(counts / counts.sum(), means, covariances)
