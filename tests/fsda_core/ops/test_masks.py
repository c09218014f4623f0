"""With a mask, an op gives what it gives on the selected rows, whatever the others hold."""

from functools import partial

import pytest
import torch

from fsda_core.ops import fit_gmm, kmeans, mmd


def padded(count, rows, device):
    """`count` points, and the same scattered in order among rows of NaN, with their mask."""
    points = (5 + torch.randn(count, 6, dtype=torch.float64)).to(device)
    mask = (torch.randperm(rows) < count).to(device)
    x = points.new_full((rows, 6), torch.nan)
    x[mask] = points
    return points, x, mask


@pytest.mark.parametrize(("count", "rows"), [(1, 9), (2, 9), (9, 9), (40, 300)])
def test_kmeans(device, count, rows):
    points, x, mask = padded(count, rows, device)
    centers, labels, inertia = kmeans(x, 3, mask=mask)
    torch.testing.assert_close((centers, labels[mask], inertia), tuple(kmeans(points, 3)))
    assert (labels[~mask] == -1).all()


@pytest.mark.parametrize("covariance", ["diag", "full"])
@pytest.mark.parametrize(("count", "rows"), [(1, 9), (2, 9), (40, 300)])
def test_gmm(device, count, rows, covariance):
    points, x, mask = padded(count, rows, device)
    fit = partial(fit_gmm, k=3, covariance=covariance, tol=0.02, variance_floor=0.1)
    torch.testing.assert_close(fit(x, mask=mask), fit(points))


def test_clustering_no_rows_gives_finite_results(device):
    _, x, mask = padded(0, 5, device)
    centers, labels, inertia = kmeans(x, 2, mask=mask)
    assert (centers.tolist(), labels.tolist(), inertia.item()) == ([[0] * 6] * 2, [-1] * 5, 0)
    assert fit_gmm(x, 2, mask=mask).log_prob(centers + 1).isfinite().all()


@pytest.mark.parametrize("bandwidths", [None, [3, 9]])
@pytest.mark.parametrize(("n", "m"), [(0, 0), (0, 4), (4, 0), (1, 1), (70, 5), (140, 64)])
def test_mmd(device, n, m, bandwidths):
    (u, x, x_mask), (v, y, y_mask) = padded(n, 140, device), padded(m, 70, device)
    for points in (u, v, x, y):
        points.requires_grad_()
    value, expected = mmd(x, y, bandwidths, x_mask, y_mask), mmd(u, v, bandwidths)
    (value + expected).backward()
    torch.testing.assert_close((value, x.grad[x_mask], y.grad[y_mask]), (expected, u.grad, v.grad))
    assert not x.grad[~x_mask].any() and not y.grad[~y_mask].any()
    torch.testing.assert_close(mmd(u, y, bandwidths, y_mask=y_mask), expected)


@pytest.mark.parametrize("mask", [torch.ones(3, dtype=torch.bool), torch.ones(4)])
def test_a_mask_of_another_length_or_type_is_refused(mask):
    x = torch.ones(4, 2)
    with pytest.raises(ValueError, match="mask must be 4 bools"):
        kmeans(x, 2, mask=mask)
    with pytest.raises(ValueError, match="y_mask must be 4 bools"):
        mmd(x, x, y_mask=mask)
