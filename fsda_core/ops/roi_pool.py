from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..devices import send
from ._common import at_least_float32, is_readable
from .native import differentiable, is_native

torch.library.define("fsda::regions", "(Tensor rois, int n, int h, int w, float scale) -> Tensor")
# Maps are [N,H,W,C], and regions as _regions gives them. Each op is the other's gradient.
torch.library.define("fsda::region_means", "(Tensor map, Tensor regions) -> Tensor")
torch.library.define(
    "fsda::spread_means", "(Tensor means, Tensor regions, SymInt n, SymInt h, SymInt w) -> Tensor"
)


def roi_avg_pool(
    features: Tensor, rois: Tensor, spatial_scale: float, check: bool = True
) -> Tensor:
    """
    Average a feature map inside each box. Differentiable in `features`.

    With s = `spatial_scale`, a box covers columns floor(x0 s) to ceil(x1 s) - 1 and likewise rows,
    clipped to the map, and always at least one cell.

    Args:
        features: `[N,C,H,W]`.
        rois: `[K,5]` of (image index, x0, y0, x1, y1), in input pixels.
        spatial_scale: cells per input pixel, that is 1 / stride.
        check: whether to refuse invalid `rois`, which waits for a GPU that holds them. They are
            never checked in a CUDA graph or under `torch.compile`.

    Returns:
        `[K,C]`, in at least float32.
    """
    regions = send(_regions(features, rois, spatial_scale, check), features.device)
    region_means = _native_means if is_native(features.device) else _region_means
    return region_means(at_least_float32(features).permute(0, 2, 3, 1), regions)


def roi_slice(features: Tensor, rois: Tensor, spatial_scale: float) -> list[Tensor]:
    """The regions that :func:`roi_avg_pool` averages, as K views of shape `[C,h,w]`."""
    return [
        features[image, :, top:bottom, left:right]
        for image, left, top, right, bottom in _regions(features, rois, spatial_scale).tolist()
    ]


def _regions(features: Tensor, rois: Tensor, spatial_scale: float, check: bool = True) -> Tensor:
    """`[K,5]` integers: image, left, top, right, bottom, with the far edges exclusive."""
    if features.ndim != 4 or 0 in features.shape[1:]:
        raise ValueError(f"features must have shape [N, C, H, W], not {list(features.shape)}")
    if rois.ndim != 2 or rois.shape[1] != 5:
        raise ValueError(f"rois must have shape [K, 5], not {list(rois.shape)}")
    if not 0 < spatial_scale < float("inf"):
        raise ValueError(f"spatial_scale must be positive, not {spatial_scale}")
    rois, (images, _, height, width) = at_least_float32(rois.detach()), features.shape
    if check and is_readable(rois):
        if not rois.isfinite().all():
            raise ValueError("rois must be finite")
        image = rois[:, 0]
        if ((image < 0) | (image >= images) | (image != image.floor())).any():
            raise ValueError(f"rois' image indices must be integers from 0 to {images - 1}")
    image, x0, y0, x1, y1 = rois.nan_to_num().unbind(1)
    edges = []
    for low, high, size in ((x0, x1, width), (y0, y1, height)):
        near = (low * spatial_scale).floor().clamp(0, size - 1)
        edges += [near, (high * spatial_scale).ceil().clamp(max=size).maximum(near + 1)]
    return torch.stack([image.clamp(0, images - 1), *edges[::2], *edges[1::2]], dim=1).long()


def _region_means(cells: Tensor, regions: Tensor) -> Tensor:
    """The reference: a summed-area table, in float64 as its corners nearly cancel."""
    image, left, top, right, bottom = regions.unbind(1)
    rows, columns = torch.stack([bottom, top, bottom, top]), torch.stack([right, left, left, right])
    corners = ((image * (cells.shape[1] + 1) + rows) * (cells.shape[2] + 1) + columns).flatten()

    def sums(values: Tensor) -> Tensor:
        table = F.pad(values, (0, 0, 1, 0, 1, 0)).cumsum(1).cumsum(2).flatten(0, 2)
        a, b, c, d = table.index_select(0, corners).unflatten(0, (4, len(regions)))
        return a + b - c - d

    # In the table, a value that is not finite would reach boxes that do not hold it.
    finite = cells.isfinite()
    means = sums(cells.where(finite, 0).double()) / ((right - left) * (bottom - top))[:, None]
    return means.to(cells.dtype).where(sums(~finite) == 0, torch.nan)


@torch.library.register_fake("fsda::region_means")
def _(cells: Tensor, regions: Tensor) -> Tensor:
    return cells.new_empty(regions.shape[0], cells.shape[3])


@torch.library.register_fake("fsda::spread_means")
def _(means: Tensor, regions: Tensor, n: int, h: int, w: int) -> Tensor:
    return means.new_empty(n, h, w, means.shape[1])


def _save_regions(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.extent = inputs[0].shape[:3]


def _spread_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return _native_spread(gradient, *ctx.saved_tensors, *ctx.extent), None


def _pool_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return _native_means(gradient, *ctx.saved_tensors), None, None, None, None


_native_means = differentiable("region_means", _save_regions, _spread_gradient)
_native_spread = differentiable("spread_means", _save_regions, _pool_gradient)
