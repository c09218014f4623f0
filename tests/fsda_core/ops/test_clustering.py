import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

from fsda_core.ops import fit_gmm, kmeans


def blobs(seed):
    torch.manual_seed(seed)
    return (torch.randn(3, 1, 4) * 3 + torch.randn(3, 40, 4)).flatten(0, 1).double()


@pytest.mark.parametrize("seed", range(3))
def test_kmeans_matches_scikit_learn(seed):
    x = blobs(seed)
    ours = kmeans(x, 3, init=x[:3], tol=0)
    theirs = KMeans(3, init=x[:3].numpy(), n_init=1, tol=0).fit(x.numpy())
    np.testing.assert_allclose(ours.centers, theirs.cluster_centers_)
    np.testing.assert_array_equal(ours.labels, theirs.labels_)
    assert ours.inertia.item() == pytest.approx(theirs.inertia_)


def test_kmeans_separates_far_off_clusters_without_touching_the_random_state():
    torch.manual_seed(0)
    x = 10_000 + torch.arange(3.0).repeat_interleave(20)[:, None] + torch.randn(60, 8) / 50
    state = torch.get_rng_state()
    labels = kmeans(x, 3).labels.view(3, 20)
    assert sorted(row.unique().item() for row in labels) == [0, 1, 2]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_gmm_matches_scikit_learn(covariance):
    x = blobs(1)
    ours = fit_gmm(x, 3, init=x[::40], covariance=covariance, max_iter=15, tol=0)
    variances = x.numpy().var(0)
    floor = 1e-6 * variances.mean()
    precisions = 1 / (variances + floor)
    theirs = GaussianMixture(
        3,
        covariance_type=covariance,
        max_iter=15,
        tol=0,
        reg_covar=floor,
        weights_init=[1 / 3] * 3,
        means_init=x[::40].numpy(),
        precisions_init=[np.diag(precisions) if covariance == "full" else precisions] * 3,
    ).fit(x.numpy())
    np.testing.assert_allclose(ours.weights, theirs.weights_, rtol=1e-6)
    np.testing.assert_allclose(ours.means, theirs.means_, rtol=1e-6)
    np.testing.assert_allclose(ours.covariances, theirs.covariances_, rtol=1e-6)
    np.testing.assert_allclose(ours.log_prob(2 * x), theirs.score_samples(2 * x.numpy()), rtol=1e-6)


@pytest.mark.parametrize("covariance", ["diag", "full"])
@pytest.mark.parametrize("points", [[0], [0, 1], [0, 0, 0, 0]], ids=["one", "n<k", "duplicates"])
def test_too_few_distinct_points(points, covariance):
    torch.manual_seed(0)
    x = torch.randn(2, 64)[points]
    result = kmeans(x, 3)
    assert result.centers.shape == (3, 64)
    torch.testing.assert_close(result.centers[result.labels], x)
    mixture = fit_gmm(x, 3, covariance=covariance)
    assert mixture.log_prob(x + 1).isfinite().all()
    assert (mixture.log_prob(x) > mixture.log_prob(x + 1)).all()


@pytest.mark.parametrize("fit", [kmeans, fit_gmm])
def test_bad_arguments_raise(fit):
    with pytest.raises(ValueError, match="at least one point"):
        fit(torch.empty(0, 3), 2)
    with pytest.raises(ValueError, match="init"):
        fit(torch.ones(4, 3), 2, init=torch.ones(3, 3))
