import itertools
import math

import pytest
import torch
from sklearn.metrics.pairwise import rbf_kernel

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


def broadcast_mmd(x, y, bandwidths):
    def mean_kernel(us, vs):
        return sum((-(us[:, None] - vs).square().sum(2) / b).exp().mean() for b in bandwidths)

    return mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y)


def with_gradients(function, x, y, *arguments):
    sets = [points.detach().requires_grad_() for points in (x, y)]
    value = function(*sets, *arguments)
    return value, *torch.autograd.grad(3 * value, sets)


@pytest.mark.parametrize("bandwidths", [None, [0.5, 3.0], [2.0**power for power in range(-3, 9)]])
@pytest.mark.parametrize(("n", "m", "offset"), [(7, 4, 0), (1, 1, 0), (5, 6, 1000)])
def test_matches_a_loop(device, n, m, offset, bandwidths):
    x, y = torch.randn(n, 3) + offset, torch.randn(m, 3) + offset + 0.5
    value = mmd(x.to(device), y.to(device), bandwidths)
    assert value.item() == pytest.approx(looped_mmd(x, y, bandwidths), rel=1e-4)


def test_matches_scikit_learns_kernel(device):
    x, y = torch.randn(70, 9).double(), torch.randn(90, 9).double() + 0.3
    means = [rbf_kernel(*pair, gamma=1 / 7).mean() for pair in ((x, x), (y, y), (x, y))]
    expected = means[0] + means[1] - 2 * means[2]
    assert mmd(x.to(device), y.to(device), [7]).item() == pytest.approx(expected, rel=1e-11)


# Sizes around those of the kernels' tiles and vectors.
@pytest.mark.parametrize(("n", "m", "d"), [(64, 65, 16), (3, 130, 71), (150, 17, 1), (1100, 9, 2)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gradients_of_strided_offset_sets_with_duplicates(device, n, m, d, dtype):
    x, y = (100 + torch.randn(d, size, dtype=dtype).T for size in (n, m))
    y += 0.5
    x[1] = y[0] = x[0]
    bandwidths = [4 * d, 2 * d, 0.7 * d]
    expected = with_gradients(broadcast_mmd, x.double(), y.double(), bandwidths)
    results = with_gradients(mmd, x.to(device), y.to(device), bandwidths)
    for ours, theirs in zip(results, expected, strict=True):
        tolerance = 300 * torch.finfo(dtype).eps * theirs.abs().max().item()
        torch.testing.assert_close(ours.cpu().double(), theirs, rtol=0, atol=tolerance)


def test_large_tiles_give_the_value_of_a_set_without_its_repeats(device):
    x, y = torch.randn(21, 2, device=device), torch.randn(3, 2, device=device)
    value, dx, dy = with_gradients(mmd, x.repeat(100, 1), y, [1.0])
    expected = with_gradients(broadcast_mmd, x, y, [1.0])
    torch.testing.assert_close((value, 100 * dx[-21:], dy), expected)


@pytest.mark.parametrize("moved", [(True, True), (True, False), (False, True)])
def test_gradcheck(device, moved):
    sets = [
        torch.randn(n, 3, dtype=torch.float64, device=device, requires_grad=wanted)
        for n, wanted in zip((4, 5), moved, strict=True)
    ]
    assert torch.autograd.gradcheck(lambda x, y: mmd(x, y, [1.0, 4.0]), sets)


def test_the_default_bandwidths_pass_no_gradient(device):
    x, y = torch.randn(6, 3, device=device), torch.randn(5, 3, device=device)
    unit = torch.pdist(torch.cat([x, y])).square().mean().item()
    expected = with_gradients(broadcast_mmd, x, y, [unit * 2.0**p for p in range(-2, 3)])
    torch.testing.assert_close(with_gradients(mmd, x, y), expected)


@pytest.mark.parametrize(("n", "m"), [(0, 3), (3, 0), (3, 2)])
def test_empty_sets_and_identical_points_give_zero(device, n, m):
    sets = (torch.ones(size, 4, device=device) for size in (n, m))
    assert not any(result.any() for result in with_gradients(mmd, *sets))


def test_far_points_give_no_nan_and_a_nan_is_not_hidden(device):
    x, y = torch.tensor([[1e6]], device=device), torch.tensor([[-1e6]], device=device)
    assert [result.item() for result in with_gradients(mmd, x, y, [1e-3])] == [2, 0, 0]
    assert mmd(x * torch.nan, y).isnan()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_compared_in_float32(device, dtype):
    x, y = (300 * torch.randn(size, 32).to(device, dtype) for size in (6, 5))
    with torch.autocast(device, dtype):
        inside = mmd(x, y)
    assert torch.equal(inside, mmd(x.float(), y.float()))


@pytest.mark.kernels_only
@pytest.mark.parametrize("for_y", [True, False])
def test_opcheck(device, for_y):
    x, y = torch.randn(5, 3, device=device), torch.randn(4, 3, device=device)
    used = None, torch.tensor([3], device=device)
    torch.library.opcheck(
        torch.ops.fsda.mmd, (x, y, *used, x.new_tensor([2, 1]), 1e-12, True, for_y)
    )


@pytest.mark.kernels_only
def test_a_second_derivative_is_refused(device):
    x = torch.randn(5, 3, device=device, requires_grad=True)
    with pytest.raises(RuntimeError, match="FSDA_OPS=reference"):
        torch.autograd.grad(mmd(x, x + 1), x, create_graph=True)


@pytest.mark.kernels_only
def test_the_thread_count_changes_no_bit(device, with_threads):
    x, y = torch.randn(200, 5, device=device), torch.randn(140, 5, device=device)
    torch.testing.assert_close(*with_threads(lambda: with_gradients(mmd, x, y)), rtol=0, atol=0)
