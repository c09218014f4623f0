"""Describing the objects in an image by a detector's own features."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..inference.resizing import resize
from ..modeling import Detector
from ..ops import roi_avg_pool

_STRIDE = 32  # the coarsest of most backbones


@torch.no_grad()
def embed_boxes(
    detector: Detector,
    maps_of: Callable[[dict[str, Tensor]], Sequence[Tensor]],
    image: np.ndarray,
    boxes: Tensor,
) -> Tensor:
    """
    `[K,C]` unit vectors on the CPU, in which each feature map has an equal share.

    Args:
        maps_of: picks maps from the detector's features, as its `head_inputs` does.
        boxes: `[K,4]` corners in the `[H,W,3]` RGB `image`.
    """
    rule, own = detector.resizing, torch.tensor(image.shape[:2])
    # A size that no detector pads, so that every map spans just the image.
    size, step = rule.sizes(own)[0], rule.side if rule.square else max(rule.multiple, _STRIDE)
    size = step * (size / step).round().long().clamp(min=1)
    pixels = resize(torch.tensor(image).permute(2, 0, 1)[None], size, antialias=True)
    shares, parts = boxes.float() / own.flip(0).repeat(2), []
    for level in maps_of(detector.features(pixels.to(detector.device))):
        rois = F.pad(shares * torch.tensor(level.shape[:1:-1]).repeat(2), (1, 0))
        parts.append(F.normalize(roi_avg_pool(level.float().cpu(), rois, 1.0)))
    return F.normalize(torch.cat(parts, dim=1))
