import torch
from torch import Tensor
from torch.nn import functional as F

from ._common import at_least_float32, check_implementation, full_precision


def roi_avg_pool(features: Tensor, rois: Tensor, spatial_scale: float) -> Tensor:
    """
    Average a feature map inside each box. Differentiable in `features`.

    With s = `spatial_scale`, a box covers columns floor(x0 s) to ceil(x1 s) - 1 and likewise rows,
    clipped to the map, and always at least one cell.

    Args:
        features: `[N,C,H,W]`.
        rois: `[K,5]` of (image index, x0, y0, x1, y1), in input pixels.
        spatial_scale: cells per input pixel, that is 1 / stride.

    Returns:
        `[K,C]`, in at least float32.
    """
    image, left, top, right, bottom = _regions(features, rois, spatial_scale).unbind(1)
    _, channels, height, width = features.shape
    columns = right - left
    areas = columns * (bottom - top)
    starts = areas.cumsum(0) - areas

    # List the cells of all boxes end to end; each box is then one "bag" of rows of the map.
    box = torch.repeat_interleave(areas)
    place = torch.arange(len(box), device=box.device) - starts[box]
    row, column = top[box] + place // columns[box], left[box] + place % columns[box]
    cells = (image[box] * height + row) * width + column
    table = at_least_float32(features).permute(0, 2, 3, 1).reshape(-1, channels)
    with full_precision(features):
        return F.embedding_bag(cells, table, starts, mode="mean") if len(rois) else table[:0]


def roi_slice(features: Tensor, rois: Tensor, spatial_scale: float) -> list[Tensor]:
    """The regions that :func:`roi_avg_pool` averages, as K views of shape `[C,h,w]`."""
    return [
        features[image, :, top:bottom, left:right]
        for image, left, top, right, bottom in _regions(features, rois, spatial_scale).tolist()
    ]


def _regions(features: Tensor, rois: Tensor, spatial_scale: float) -> Tensor:
    """`[K,5]` integers: image, left, top, right, bottom, with the far edges exclusive."""
    check_implementation()
    if features.ndim != 4 or 0 in features.shape[1:]:
        raise ValueError(f"features must have shape [N, C, H, W], not {list(features.shape)}")
    if rois.ndim != 2 or rois.shape[1] != 5:
        raise ValueError(f"rois must have shape [K, 5], not {list(rois.shape)}")
    if not 0 < spatial_scale < float("inf"):
        raise ValueError(f"spatial_scale must be positive, not {spatial_scale}")
    rois = at_least_float32(rois.detach())
    if not rois.isfinite().all():
        raise ValueError("rois must be finite")
    image = rois[:, :1]
    if ((image < 0) | (image >= len(features)) | (image != image.floor())).any():
        raise ValueError(f"rois' image indices must be integers from 0 to {len(features) - 1}")

    size = rois.new_tensor([features.shape[3], features.shape[2]])
    near = (rois[:, 1:3] * spatial_scale).floor().clamp(min=0).minimum(size - 1)
    far = (rois[:, 3:5] * spatial_scale).ceil().minimum(size).maximum(near + 1)
    return torch.cat([image, near, far], dim=1).long()
