import math

import pytest
import torch
from torchvision.ops import roi_align

from fsda_core.ops import roi_avg_pool, roi_slice


def looped_pool(features, rois, scale):
    rows = []
    for image, x0, y0, x1, y1 in rois.tolist():
        spans = []
        for low, high, size in ((y0, y1, features.shape[2]), (x0, x1, features.shape[3])):
            first = min(max(math.floor(low * scale), 0), size - 1)
            last = max(min(math.ceil(high * scale) - 1, size - 1), first)
            spans.append(range(first, last + 1))
        cells = [features[int(image), :, y, x] for y in spans[0] for x in spans[1]]
        rows.append(sum(cells) / len(cells))
    return torch.stack(rows)


def with_gradient(pool, features, *arguments):
    features = features.detach().requires_grad_()
    pooled = pool(features, *arguments)
    weights = torch.linspace(-1, 2, pooled.numel(), device=pooled.device).view_as(pooled)
    return pooled, *torch.autograd.grad((pooled * weights).sum(), features)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("seed", "channels", "count"), [(0, 1, 1), (1, 4, 40), (2, 37, 70)])
def test_matches_a_loop_on_and_off_a_strided_map(device, seed, channels, count, dtype):
    torch.manual_seed(seed)
    features = (
        torch.randn(3, 7, 9, 2 * channels, dtype=dtype).to(device).permute(0, 3, 1, 2)[:, ::2]
    )
    corners = torch.rand(count, 2) * 120 - 24
    sizes = torch.rand(count, 2) * 48 - 8  # some are inverted
    rois = torch.cat([torch.randint(3, (count, 1)), corners, corners + sizes], 1)
    expected = with_gradient(looped_pool, features, rois, 1 / 8)
    for boxes in (rois, rois.to(device).T.contiguous().T):
        torch.testing.assert_close(with_gradient(roi_avg_pool, features, boxes, 1 / 8), expected)
    slices = roi_slice(features, rois, 1 / 8)
    torch.testing.assert_close(torch.stack([view.mean((1, 2)) for view in slices]), expected[0])


def test_matches_torchvision_on_whole_cells(device):
    features = torch.randn(2, 5, 8, 8, device=device)
    rois = torch.tensor([[0, 8, 16, 40, 24], [1, 0, 0, 64, 64], [1, 0, 0, 64, 64.0]], device=device)
    expected = with_gradient(
        lambda x: roi_align(x, rois, 1, 1 / 8, aligned=True).flatten(1), features
    )
    torch.testing.assert_close(with_gradient(roi_avg_pool, features, rois, 1 / 8), expected)


def test_a_large_offset_a_far_box_and_a_nan_elsewhere_do_no_harm(device):
    features = 1e4 + torch.randn(1, 3, 60, 60, device=device)
    features[0, :, 0, 0] = torch.nan
    rois = torch.tensor([[0, 1, 1, 60, 60], [0, 1e30, 1e30, 3e38, 3e38], [0, -3e38, 5, 3e38, 6]])
    expected = [features[0, :, 1:, 1:], features[0, :, 59:, 59:], features[0, :, 5:6]]
    expected = torch.stack([region.double().mean((1, 2)) for region in expected])
    torch.testing.assert_close(
        roi_avg_pool(features, rois, 1).double(), expected, rtol=3e-6, atol=0
    )


def crowded(channels, device):
    """Image 1 is covered so many times over that it goes by table. Images 0 and 2 are not."""
    features = torch.randn(3, channels, 9, 19, device=device)
    corners = (torch.rand(300, 2) * torch.tensor([12, 6])).floor()
    image = torch.where(torch.arange(300) % 30 == 0, 0, 1)[:, None]
    return features, torch.cat([image, corners, corners + torch.randint(1, 20, (300, 2))], 1)


def sliced_pool(features, rois, scale):
    return torch.stack([view.mean((1, 2)) for view in roi_slice(features, rois, scale)])


@pytest.mark.parametrize("channels", [3, 270])
def test_many_large_boxes_on_a_map_far_from_zero(device, channels):
    features, rois = crowded(channels, device)
    features += 1e4
    pooled, gradient = with_gradient(roi_avg_pool, features, rois, 1)
    expected = with_gradient(sliced_pool, features.double(), rois, 1)
    torch.testing.assert_close(pooled.double(), expected[0], rtol=1e-6, atol=0)
    torch.testing.assert_close(gradient, expected[1].float())


@pytest.mark.kernels_only
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_among_many_large_boxes_a_bad_value_reaches_only_its_own(device, value):
    features, rois = crowded(3, device)
    features[1, 0, 2, 3] = value
    weights = torch.randn(len(rois), 3, device=device)
    rois[7], weights[7, 1] = torch.tensor([1, 2, 2, 9, 8]), value
    results = []
    for pool in (roi_avg_pool, sliced_pool):
        pooled = pool(features.requires_grad_(), rois, 1)
        results.append((pooled, *torch.autograd.grad(pooled, features, weights)))
    torch.testing.assert_close(*results, equal_nan=True)


def test_unchecked_rois_stay_on_the_map(device):
    features = torch.randn(2, 3, 4, 4, device=device)
    bad = torch.tensor([[9, 0, 0, math.inf, 2], [-3, math.nan, -math.inf, 2, math.nan]])
    good = torch.tensor([[1, 0, 0, 4, 2], [0, 0, 0, 2, 1]])
    torch.testing.assert_close(
        with_gradient(roi_avg_pool, features, bad.to(device), 1, False),
        with_gradient(looped_pool, features, good, 1),
    )


def test_slices_are_views_and_whole_cells_take_no_neighbour():
    features = torch.zeros(1, 1, 4, 4)
    (view,) = roi_slice(features, torch.tensor([[0.0, 8, 16, 24, 24]]), 1 / 8)
    view += 1
    assert features[0, 0].nonzero().tolist() == [[2, 1], [2, 2]]


def test_gradcheck(device):
    features = torch.randn(2, 2, 4, 5, dtype=torch.float64, device=device, requires_grad=True)
    rois = torch.tensor([[0, 1, 1, 9, 6], [1, -5, -5, 3, 3], [0, 2, 2, 2, 2.0]])
    assert torch.autograd.gradcheck(lambda x: roi_avg_pool(x, rois, 0.5), features)


@pytest.mark.kernels_only
def test_opcheck_and_the_second_derivative(device):
    features = torch.randn(2, 3, 4, 5, dtype=torch.float64, device=device, requires_grad=True)
    rois = torch.tensor([[0, 1, 1, 4, 3], [1, 0, 0, 5, 4.0]], device=device)
    torch.library.opcheck(torch.ops.fsda.region_means, (features.detach(), rois, 1.0))
    means = torch.randn(2, 3, device=device)
    torch.library.opcheck(torch.ops.fsda.spread_means, (means, rois, 1.0, 2, 4, 5))
    assert torch.autograd.gradgradcheck(
        lambda x: roi_avg_pool(x, rois, 1.0) ** 2, features, fast_mode=True
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_summed_in_float32(device, dtype):
    features = torch.full((1, 2, 20, 20), 300, dtype=dtype, device=device)
    with torch.autocast(device, dtype):
        pooled, gradient = with_gradient(
            roi_avg_pool, features, torch.tensor([[0, 0, 0, 20, 20]]), 1
        )
    torch.testing.assert_close(pooled.cpu(), torch.full((1, 2), 300.0))
    assert gradient.dtype == dtype


def test_no_boxes_give_an_empty_result_and_a_zero_gradient(device):
    features = torch.ones(2, 3, 4, 4, device=device)
    pooled, gradient = with_gradient(roi_avg_pool, features, torch.empty(0, 5), 1.0)
    assert pooled.shape == (0, 3)
    assert torch.equal(gradient, 0 * features)


@pytest.mark.parametrize(
    "roi",
    [
        [2, 0, 0, 1, 1],
        [-1, 0, 0, 1, 1],
        [0.5, 0, 0, 1, 1],
        [0, 0, math.nan, 1, 1],
        [0, 0, 0, math.inf, 1],
    ],
)
def test_bad_rois_raise(device, roi):
    rois = torch.tensor([roi], dtype=torch.float32, device=device)
    with pytest.raises(ValueError, match="rois"):
        roi_avg_pool(torch.ones(2, 1, 4, 4, device=device), rois, 1.0)


@pytest.mark.kernels_only
def test_the_thread_count_changes_no_bit(device, with_threads):
    features, corners = torch.randn(2, 8, 6, 6, device=device), 6 * torch.rand(200, 2)
    rois = torch.cat([torch.randint(2, (200, 1)), corners, corners + 3], 1)
    results = with_threads(lambda: with_gradient(roi_avg_pool, features, rois, 1))
    torch.testing.assert_close(*results, rtol=0, atol=0)
