import numpy as np
import pytest
import torch
from sklearn.mixture import GaussianMixture

from asyfod.division import SourceDivider
from asyfod.image_filter import far_source_images


def divide(source, target, classes=None, estimator="l2", beta=0.2, per_class=False):
    """The indices of the similar and of the dissimilar among one-dimensional `source` points."""
    points = torch.tensor([*source, *target], dtype=torch.float32)[:, None]
    classes = torch.tensor((classes or [0] * len(source)) + [0] * len(target))
    is_target = torch.arange(len(points)) >= len(source)
    divider = SourceDivider(estimator, beta, 2, per_class, (0, 1))
    division = divider(points, classes, is_target)
    assert torch.equal(division.is_target, is_target)
    # Padding between the instances changes nothing.
    padded = [x.repeat_interleave(2, 0) for x in (points, classes, is_target)]
    padded[0][1::2], padded[2][1::4] = 7, True
    for mask, own in zip(
        divider(*padded, torch.arange(2 * len(points)) % 2 == 0), division, strict=True
    ):
        assert torch.equal(mask[::2], own) and not mask[1::2].any()
    return [division.similar.tolist(), division.dissimilar.tolist()]


@pytest.mark.parametrize(("estimator", "similar"), [("l2", 1), ("kmeans", 2), ("gmm", 2)])
def test_clusters_see_two_modes_where_the_mean_sees_one(estimator, similar):
    target = [-10.1, -10, -9.9, 9.9, 10, 10.1]
    assert divide([-30, 0.5, 9, 30, 5], target, estimator=estimator)[0] == [similar]


def test_the_gmm_distance_is_a_negative_log_density():
    torch.manual_seed(0)
    target = torch.cat([torch.randn(30, 3) - 20, 3 * torch.randn(10, 3) + 20]).double()
    points = 20 * torch.randn(8, 3).double()
    floor = 0.1 * target.numpy().var(0).mean()
    mixture = GaussianMixture(2, covariance_type="diag", reg_covar=floor, random_state=0)
    expected = -mixture.fit(target.numpy()).score_samples(points.numpy())
    distances = SourceDivider("gmm", 0.2, 2, False, (0,)).distances(
        torch.cat([points, target]), torch.arange(48) >= 8
    )[:8]
    np.testing.assert_allclose(distances, expected, rtol=1e-3)


@pytest.mark.parametrize(("beta", "count"), [(0.0, 1), (0.2, 2), (0.5, 5), (1.0, 10)])
def test_beta_is_the_nearest_share(beta, count):
    similar, dissimilar = divide(range(10, 0, -1), [0], beta=beta)
    assert dissimilar + similar == list(range(10))
    assert len(similar) == count


def test_ranking_by_class_keeps_some_of_each():
    source, classes = [1, 2, 3, 4, 50, 60], [0, 0, 0, 0, 1, 1]
    assert divide(source, [0], classes, beta=0.5)[0] == [0, 1, 2]
    assert divide(source, [0], classes, beta=0.5, per_class=True)[0] == [0, 1, 4]


def test_a_class_missing_from_the_shots_and_a_batch_without_target_are_not_divided():
    assert divide([1, 2, 3, 4], [0], [2, 0, 0, 2]) == [[1], [2]]
    assert divide([1, 2, 3], []) == [[], []]


def test_acrofod_filters_the_farthest_source_images():
    maps = torch.tensor([5.0, -9, 1, 2, 3, 0, 2]).view(-1, 1, 1, 1).expand(-1, 2, 3, 3)
    for share, expected in ((0.4, [0, 1]), (0.01, [1]), (1.0, [0, 1, 3, 4])):
        far = far_source_images(maps, torch.arange(7) >= 5, share)
        assert far.nonzero()[:, 0].tolist() == expected
