import itertools
import math

import pytest
import torch

from fsda_core.ops import mmd


def looped_mmd(x, y, bandwidths=None):
    x, y = x.tolist(), y.tolist()
    if bandwidths is None:
        distances = [math.dist(u, v) ** 2 for u, v in itertools.combinations(x + y, 2)]
        bandwidths = [sum(distances) / len(distances) * 2.0**power for power in range(-2, 3)]

    def mean_kernel(us, vs):
        terms = (math.exp(-(math.dist(u, v) ** 2) / b) for u in us for v in vs for b in bandwidths)
        return sum(terms) / (len(us) * len(vs))

    return mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y)


@pytest.mark.parametrize("bandwidths", [None, [0.5, 3.0]])
@pytest.mark.parametrize(("n", "m", "offset"), [(7, 4, 0), (1, 1, 0), (5, 6, 1000)])
def test_matches_a_loop(n, m, offset, bandwidths):
    torch.manual_seed(0)
    x, y = torch.randn(n, 3) + offset, torch.randn(m, 3) + offset + 0.5
    assert mmd(x, y, bandwidths).item() == pytest.approx(looped_mmd(x, y, bandwidths), rel=1e-4)


def test_gradient_in_both_sets():
    torch.manual_seed(0)
    sets = [torch.randn(n, 3, dtype=torch.float64, requires_grad=True) for n in (4, 5)]
    assert torch.autograd.gradcheck(lambda x, y: mmd(x, y, [1.0, 4.0]), sets)


@pytest.mark.parametrize(("n", "m"), [(0, 3), (3, 0), (3, 2)])
def test_empty_sets_and_identical_points_give_zero(n, m):
    x, y = torch.ones(n, 4, requires_grad=True), torch.ones(m, 4)
    value = mmd(x, y)
    value.backward()
    assert value == 0
    assert not x.grad.any()


def test_autocast_does_not_lower_the_precision():
    torch.manual_seed(0)
    x, y = torch.randn(6, 32), torch.randn(5, 32)
    with torch.autocast("cpu", torch.bfloat16):
        inside = mmd(x, y)
    assert torch.equal(inside, mmd(x, y))
