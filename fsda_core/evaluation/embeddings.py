"""Describing the objects in an image by a detector's own features."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from ..data.transforms import resized
from ..modeling.detector import Inputs
from ..ops import roi_avg_pool

_COARSEST_STRIDE = 32


@torch.no_grad()
def embed_boxes(
    cfg: CfgNode, maps_of: Callable[[Inputs], Sequence[Tensor]], image: np.ndarray, boxes: Tensor
) -> Tensor:
    """
    `[K,C]` unit vectors on the CPU, in which each feature map has an equal share.

    Args:
        maps_of: a detector's pass over a batch, such as its `head_inputs`.
        boxes: `[K,4]` corners in the `[H,W,3]` RGB `image`.
    """
    own = np.array(image.shape[1::-1])
    scale = cfg.INPUT.MAX_SIZE_TEST / (cfg.INPUT.TILES.FRAME or own.max())
    # A size that no detector pads, so that every map spans just the image.
    size = _COARSEST_STRIDE * np.maximum(1, (own * scale / _COARSEST_STRIDE).round()).astype(int)
    pixels = torch.tensor(resized(image, *size.tolist())).permute(2, 0, 1)
    shares, parts = boxes.float() / torch.tensor(own).repeat(2), []
    for level in maps_of([{"image": pixels}]):
        rois = F.pad(shares * torch.tensor(level.shape[:1:-1]).repeat(2), (1, 0))
        parts.append(F.normalize(roi_avg_pool(level.float().cpu(), rois, 1.0)))
    return F.normalize(torch.cat(parts, dim=1))
