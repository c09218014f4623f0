import math

import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

from fsda_core.ops import fit_gmm, kmeans

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def blobs(each=40, width=4, apart=3.0):
    """Three clusters in order, as a strided float64 view."""
    centres = apart * torch.randn(3, 1, 2 * width)
    return (centres + torch.randn(3, each, 2 * width)).flatten(0, 1).double()[:, ::2]


def assert_close(ours, theirs, tolerance):
    np.testing.assert_allclose(ours.cpu(), theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("each", "width"), [(40, 1), (40, 4), (30, 51), (110, 140)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_kmeans_matches_scikit_learn(device, each, width, dtype):
    x = blobs(each, width, apart=0.5)
    points = x.to(device, dtype)
    ours = kmeans(points, 3, init=points[:3], max_iter=12, tol=0)
    theirs = KMeans(3, init=x[:3].numpy(), n_init=1, max_iter=12, tol=0).fit(x.numpy())
    assert_close(ours.centers, theirs.cluster_centers_, 100 * torch.finfo(dtype).eps)
    np.testing.assert_array_equal(ours.labels.cpu(), theirs.labels_)
    assert ours.inertia.item() == pytest.approx(theirs.inertia_, rel=1e-5)
    assert torch.equal(points, x.to(device, dtype))


@pytest.mark.parametrize(("max_iter", "tol", "steps"), [(0, 0, 0), (2, 0, 2), (50, 1e9, 1)])
def test_kmeans_matches_a_loop_and_an_empty_cluster_stays(device, max_iter, tol, steps):
    x = blobs(8, 3, apart=1)
    start = torch.cat([x[:2], x[:1], torch.full((1, 3), 99)])  # a tie, and a far centre
    points, centers = x.tolist(), start.tolist()

    def nearest(point):
        return min(range(4), key=lambda c: math.dist(point, centers[c]))

    for _ in range(steps):
        groups = [[point for point in points if nearest(point) == c] for c in range(4)]
        centers = [np.mean(g, 0) if g else old for g, old in zip(groups, centers, strict=True)]
    result = kmeans(x.to(device), 4, start, max_iter, tol)
    assert_close(result.centers, np.array(centers), 1e-12)
    assert result.labels.tolist() == list(map(nearest, points))


def test_far_off_clusters_are_separated_without_touching_the_random_state(device):
    x = 10_000 + torch.arange(3.0).repeat_interleave(20)[:, None] + torch.randn(60, 8) / 50
    state = torch.get_rng_state()
    labels = kmeans(x.to(device), 3).labels.view(3, 20)
    assert sorted(row.unique().item() for row in labels) == [0, 1, 2]
    variances = fit_gmm(x.to(device), 3, init=x[::20]).covariances
    assert_close(1e4 * variances, 1e4 * x.double().view(3, 20, 8).var(1, correction=0), 0.01)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("covariance", "each", "width", "dtype", "max_iter", "tol"),
    [
        ("diag", 40, 4, torch.float64, 15, 0),
        ("diag", 40, 4, torch.float64, 100, 0.01),
        ("diag", 30, 51, torch.float32, 3, 0),
        ("diag", 110, 140, torch.float64, 20, 0.1),
        ("full", 40, 4, torch.float64, 15, 0),
        ("full", 40, 4, torch.float32, 100, 0.01),
        ("full", 110, 70, torch.float64, 2, 0),
    ],
)
def test_gmm_matches_scikit_learn(device, covariance, each, width, dtype, max_iter, tol):
    x = blobs(each, width, apart=0.7)
    points = x.to(device, dtype)
    ours = fit_gmm(points, 3, points[::each], covariance, max_iter, tol, variance_floor=0.01)
    variances = x.numpy().var(0)
    floor = 0.01 * variances.mean()
    precisions = 1 / (variances + floor)
    theirs = GaussianMixture(
        3,
        covariance_type=covariance,
        max_iter=max_iter,
        tol=tol,
        reg_covar=floor,
        weights_init=[1 / 3] * 3,
        means_init=x[::each].numpy(),
        precisions_init=[np.diag(precisions) if covariance == "full" else precisions] * 3,
    ).fit(x.numpy())
    tolerance = 1e-4 if dtype == torch.float32 else 1e-9
    assert_close(ours.weights, theirs.weights_, tolerance)
    assert_close(ours.means, theirs.means_, tolerance)
    assert_close(ours.covariances, theirs.covariances_, tolerance)
    assert_close(ours.log_prob(2 * points), theirs.score_samples(2 * x.numpy()), tolerance)


@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_a_step_of_em_matches_a_loop(device, covariance):
    x = blobs(5, 2, apart=1).numpy()
    variances = x.var(0) + 1e-6 * x.var(0).mean()
    densities = np.array([[math.exp(-sum((p - m) ** 2 / variances) / 2) for m in x[:2]] for p in x])
    shares = (densities / densities.sum(1, keepdims=True)).T
    points = torch.tensor(x, device=device)
    ours = fit_gmm(points, 2, points[:2], covariance, max_iter=1)
    for weight, mean, spread, share in zip(*ours, shares, strict=True):
        centre = sum(s * p for s, p in zip(share, x, strict=True)) / sum(share)
        scatter = sum(s * np.outer(p - centre, p - centre) for s, p in zip(share, x, strict=True))
        expected = scatter / sum(share) + 1e-6 * x.var(0).mean() * np.eye(2)
        assert_close(weight, sum(share) / len(x), 1e-10)
        assert_close(mean, centre, 1e-10)
        assert_close(spread, expected if covariance == "full" else np.diag(expected), 1e-10)


@pytest.mark.parametrize("covariance", ["diag", "full"])
@pytest.mark.parametrize("points", [[0], [0, 1], [0, 0, 0, 0]], ids=["one", "n<k", "duplicates"])
def test_too_few_distinct_points(device, points, covariance):
    x = torch.randn(2, 64, device=device)[points]
    result = kmeans(x, 3)
    assert result.centers.shape == (3, 64)
    torch.testing.assert_close(result.centers[result.labels], x)
    mixture = fit_gmm(x, 3, covariance=covariance)
    assert mixture.log_prob(x + 1).isfinite().all()
    assert (mixture.log_prob(x) > mixture.log_prob(x + 1)).all()


@pytest.mark.parametrize("fit", [kmeans, fit_gmm])
def test_half_precision_is_clustered_in_float32(device, fit):
    x = (300 + blobs(6)).to(device, torch.float16)
    with torch.autocast(device, torch.float16):
        inside = fit(x, 3)
    torch.testing.assert_close(inside, fit(x.float(), 3), rtol=0, atol=0)


@pytest.mark.parametrize("fit", [kmeans, fit_gmm])
def test_bad_arguments_raise(device, fit):
    with pytest.raises(ValueError, match="at least one point"):
        fit(torch.empty(0, 3, device=device), 2)
    with pytest.raises(ValueError, match="init"):
        fit(torch.ones(4, 3, device=device), 2, init=torch.ones(3, 3))


@pytest.mark.kernels_only
def test_opcheck(device):
    x = torch.randn(9, 3, device=device)
    for full, used in ((False, None), (True, torch.tensor([6], device=device))):
        torch.library.opcheck(torch.ops.fsda.lloyd, (x, used, x[:2], 3, 1e-4))
        torch.library.opcheck(torch.ops.fsda.em, (x, used, x[:2], full, 3, 0.0, 1e-3))


@pytest.mark.kernels_only
@pytest.mark.parametrize("fit", [kmeans, fit_gmm])
def test_the_thread_count_changes_no_bit(device, with_threads, fit):
    x = torch.randn(500, 5, device=device)
    results = with_threads(lambda: fit(x, 2, init=x[:2], max_iter=2))
    torch.testing.assert_close(*results, rtol=0, atol=0)
