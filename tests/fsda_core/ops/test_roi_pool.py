import math

import pytest
import torch

from fsda_core.errors import UserError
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


@pytest.mark.parametrize("seed", range(5))
def test_matches_a_loop_for_boxes_on_and_off_a_strided_map(seed):
    torch.manual_seed(seed)
    features = torch.randn(3, 7, 9, 8, dtype=torch.float64).permute(0, 3, 1, 2)[:, ::2]
    corners = torch.rand(40, 2) * 120 - 24
    rois = torch.cat([torch.randint(3, (40, 1)), corners, corners + torch.rand(40, 2) * 40], 1)
    expected = looped_pool(features, rois, 1 / 8)
    torch.testing.assert_close(roi_avg_pool(features, rois, 1 / 8), expected)
    slices = roi_slice(features, rois, 1 / 8)
    torch.testing.assert_close(torch.stack([view.mean((1, 2)) for view in slices]), expected)


def test_slices_are_views_and_whole_cells_take_no_neighbour():
    features = torch.zeros(1, 1, 4, 4)
    (view,) = roi_slice(features, torch.tensor([[0.0, 8, 16, 24, 24]]), 1 / 8)
    view += 1
    assert features[0, 0].nonzero().tolist() == [[2, 1], [2, 2]]


def test_gradient():
    torch.manual_seed(0)
    features = torch.randn(2, 2, 4, 5, dtype=torch.float64, requires_grad=True)
    rois = torch.tensor([[0, 1, 1, 9, 6], [1, -5, -5, 3, 3], [0, 2, 2, 2, 2.0]])
    assert torch.autograd.gradcheck(lambda x: roi_avg_pool(x, rois, 0.5), features)


def test_no_boxes_give_an_empty_result_in_the_graph():
    pooled = roi_avg_pool(torch.ones(2, 3, 4, 4, requires_grad=True), torch.empty(0, 5), 1.0)
    assert pooled.shape == (0, 3)
    assert pooled.requires_grad


@pytest.mark.parametrize(
    "roi", [[2, 0, 0, 1, 1], [-1, 0, 0, 1, 1], [0.5, 0, 0, 1, 1], [0, 0, math.nan, 1, 1]]
)
def test_bad_rois_raise(roi):
    with pytest.raises(ValueError, match="rois"):
        roi_avg_pool(torch.ones(2, 1, 4, 4), torch.tensor([roi], dtype=torch.float32), 1.0)


@pytest.mark.parametrize("choice", ["native", "fast"])
def test_an_implementation_that_is_not_there_is_refused(monkeypatch, choice):
    monkeypatch.setenv("FSDA_OPS", choice)
    with pytest.raises(UserError, match=f"FSDA_OPS={choice}"):
        roi_avg_pool(torch.ones(1, 1, 2, 2), torch.zeros(1, 5), 1.0)
