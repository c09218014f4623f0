from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ._common import at_least_float32, is_readable
from .native import is_native

torch.library.define("fsda::are_valid_rois", "(Tensor rois, int images) -> bool")
torch.library.define("fsda::region_means", "(Tensor map, Tensor rois, float scale) -> Tensor")
torch.library.define(
    "fsda::spread_means",
    "(Tensor means, Tensor rois, float scale, SymInt n, SymInt h, SymInt w) -> Tensor",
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
    rois = _checked(features, rois, spatial_scale, check)
    rois = rois.to(features.device, non_blocking=rois.is_cpu)
    region_means = _Pool.apply if is_native(features.device) else _region_means
    return region_means(at_least_float32(features), rois, spatial_scale)


def roi_slice(features: Tensor, rois: Tensor, spatial_scale: float) -> list[Tensor]:
    """The regions that :func:`roi_avg_pool` averages, as K views of shape `[C,h,w]`."""
    regions = _regions(features, _checked(features, rois, spatial_scale, True), spatial_scale)
    return [
        features[image, :, top:bottom, left:right]
        for image, left, top, right, bottom in regions.T.tolist()
    ]


def _checked(features: Tensor, rois: Tensor, spatial_scale: float, check: bool) -> Tensor:
    if features.ndim != 4 or 0 in features.shape[1:]:
        raise ValueError(f"features must have shape [N, C, H, W], not {list(features.shape)}")
    if rois.ndim != 2 or rois.shape[1] != 5:
        raise ValueError(f"rois must have shape [K, 5], not {list(rois.shape)}")
    if not 0 < spatial_scale < float("inf"):
        raise ValueError(f"spatial_scale must be positive, not {spatial_scale}")
    rois, images = at_least_float32(rois.detach()), features.shape[0]
    if check and is_readable(rois) and not _are_valid(rois.cpu(), images):
        raise ValueError(f"rois must be finite, with whole image indices from 0 to {images - 1}")
    return rois


def _are_valid(rois: Tensor, images: int) -> bool:
    if is_native(rois.device):
        return torch.ops.fsda.are_valid_rois.default(rois, images)
    image = rois[:, 0]
    return bool(rois.isfinite().all() and (image == image.floor().clamp(0, images - 1)).all())


def _regions(features: Tensor, rois: Tensor, scale: float) -> Tensor:
    """`[5,K]` integers: image, left, top, right, bottom, with the far edges exclusive."""
    images, _, height, width = features.shape
    image, x0, y0, x1, y1 = rois.nan_to_num().unbind(1)
    left, top = (x0 * scale).floor().clamp(0, width - 1), (y0 * scale).floor().clamp(0, height - 1)
    right = (x1 * scale).ceil().clamp(max=width).maximum(left + 1)
    bottom = (y1 * scale).ceil().clamp(max=height).maximum(top + 1)
    return torch.stack([image.clamp(0, images - 1), left, top, right, bottom]).long()


def _region_means(features: Tensor, rois: Tensor, scale: float) -> Tensor:
    """The reference: a summed-area table, in float64 as its corners nearly cancel."""
    image, left, top, right, bottom = _regions(features, rois, scale)
    cells = features.permute(0, 2, 3, 1)
    rows, columns = torch.stack([bottom, top, bottom, top]), torch.stack([right, left, left, right])
    corners = ((image * (cells.shape[1] + 1) + rows) * (cells.shape[2] + 1) + columns).flatten()

    def sums(values: Tensor) -> Tensor:
        table = F.pad(values, (0, 0, 1, 0, 1, 0)).cumsum(1).cumsum(2).flatten(0, 2)
        a, b, c, d = table.index_select(0, corners).unflatten(0, (4, len(rois)))
        return a + b - c - d

    # In the table, a value that is not finite would reach boxes that do not hold it.
    finite = cells.isfinite()
    means = sums(cells.where(finite, 0).double()) / ((right - left) * (bottom - top))[:, None]
    return means.to(cells.dtype) + torch.where(sums(~finite) > 0, torch.nan, 0)


@torch.library.register_fake("fsda::region_means")
def _(features: Tensor, rois: Tensor, scale: float) -> Tensor:
    return features.new_empty(rois.shape[0], features.shape[1])


@torch.library.register_fake("fsda::spread_means")
def _(means: Tensor, rois: Tensor, scale: float, n: int, h: int, w: int) -> Tensor:
    return means.new_empty(n, h, w, means.shape[1]).permute(0, 3, 1, 2)


# Each of these is the other's gradient. With torch.library.register_autograd, a call would spend as
# long in Python as the kernels take for a batch.
class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, rois: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(rois)
        ctx.scale, ctx.shape = scale, features.shape
        return torch.ops.fsda.region_means.default(features, rois, scale)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        n, _, h, w = ctx.shape
        spread = _Spread.apply if torch.is_grad_enabled() else torch.ops.fsda.spread_means.default
        return spread(gradient, *ctx.saved_tensors, ctx.scale, n, h, w), None, None


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, means: Tensor, rois: Tensor, scale: float, *extent: int) -> Tensor:
        ctx.save_for_backward(rois)
        ctx.scale = scale
        return torch.ops.fsda.spread_means.default(means, rois, scale, *extent)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _Pool.apply(gradient, *ctx.saved_tensors, ctx.scale), *[None] * 5
