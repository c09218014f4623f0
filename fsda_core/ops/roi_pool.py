from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..devices import send
from ._common import at_least_float32, full_precision
from .native import differentiable, is_native

torch.library.define("fsda::regions", "(Tensor rois, int n, int h, int w, float scale) -> Tensor")
# Maps are [N,H,W,C], and regions as _regions gives them. Each op is the other's gradient.
torch.library.define("fsda::region_means", "(Tensor map, Tensor regions) -> Tensor")
torch.library.define(
    "fsda::spread_means", "(Tensor means, Tensor regions, SymInt n, SymInt h, SymInt w) -> Tensor"
)


def roi_avg_pool(features: Tensor, rois: Tensor, spatial_scale: float) -> Tensor:
    """
    Average a feature map inside each box. Differentiable in `features`.

    With s = `spatial_scale`, a box covers columns floor(x0 s) to ceil(x1 s) - 1 and likewise rows,
    clipped to the map, and always at least one cell.

    Args:
        features: `[N,C,H,W]`.
        rois: `[K,5]` of (image index, x0, y0, x1, y1), in input pixels. They are checked on the
            CPU: left there, they do not make the call wait for a GPU.
        spatial_scale: cells per input pixel, that is 1 / stride.

    Returns:
        `[K,C]`, in at least float32.
    """
    regions = send(_regions(features, rois, spatial_scale), features.device)
    region_means = _native_means if is_native(features.device) else _region_means
    return region_means(at_least_float32(features).permute(0, 2, 3, 1), regions)


def roi_slice(features: Tensor, rois: Tensor, spatial_scale: float) -> list[Tensor]:
    """The regions that :func:`roi_avg_pool` averages, as K views of shape `[C,h,w]`."""
    return [
        features[image, :, top:bottom, left:right]
        for image, left, top, right, bottom in _regions(features, rois, spatial_scale).tolist()
    ]


def _regions(features: Tensor, rois: Tensor, spatial_scale: float) -> Tensor:
    """`[K,5]` integers: image, left, top, right, bottom, with the far edges exclusive."""
    if features.ndim != 4 or 0 in features.shape[1:]:
        raise ValueError(f"features must have shape [N, C, H, W], not {list(features.shape)}")
    if rois.ndim != 2 or rois.shape[1] != 5:
        raise ValueError(f"rois must have shape [K, 5], not {list(rois.shape)}")
    if not 0 < spatial_scale < float("inf"):
        raise ValueError(f"spatial_scale must be positive, not {spatial_scale}")
    rois, (images, _, height, width) = at_least_float32(rois.detach()).cpu(), features.shape
    if is_native(rois.device) and not torch.compiler.is_compiling():
        regions = torch.ops.fsda.regions.default(rois, images, height, width, spatial_scale)
        if regions.shape == rois.shape:  # else a box is invalid
            return regions
    if not rois.isfinite().all():
        raise ValueError("rois must be finite")
    image = rois[:, :1]
    if ((image < 0) | (image >= images) | (image != image.floor())).any():
        raise ValueError(f"rois' image indices must be integers from 0 to {images - 1}")

    size = rois.new_tensor([width, height])
    near = (rois[:, 1:3] * spatial_scale).floor().clamp(min=0).minimum(size - 1)
    far = (rois[:, 3:5] * spatial_scale).ceil().minimum(size).maximum(near + 1)
    return torch.cat([image, near, far], dim=1).long()


def _region_means(cells: Tensor, regions: Tensor) -> Tensor:
    """The reference. It lists all boxes' cells end to end, and each box is a "bag" of them."""
    image, left, top, right, bottom = regions.unbind(1)
    _, height, width, channels = cells.shape
    columns = right - left
    areas = columns * (bottom - top)
    starts = areas.cumsum(0) - areas
    box = torch.repeat_interleave(areas)
    place = torch.arange(len(box), device=box.device) - starts[box]
    row, column = top[box] + place // columns[box], left[box] + place % columns[box]
    members, table = (image[box] * height + row) * width + column, cells.reshape(-1, channels)
    with full_precision(cells):
        return F.embedding_bag(members, table, starts, mode="mean") if len(regions) else table[:0]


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
