"""Section 3.2.1: one embedding o for each ground-truth instance."""

from collections.abc import Sequence

import torch
from detectron2.modeling.poolers import convert_boxes_to_pooler_format
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F

from fsda_core.ops import roi_avg_pool


class InstanceEmbedder(nn.Module):
    """The projection g, then the mean inside each box. Used in training only."""

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.projection = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU(), _DetachedBatchNorm(channels)
        )
        self.stride = stride

    def forward(self, feature_map: Tensor, boxes: Tensor | Sequence[Instances]) -> Tensor:
        """
        `[N,C,H,W]`, and `[N,K,4]` padded boxes or N images' `gt_boxes` -> a row of C for each box,
        in the images' order.
        """
        projected = self.projection(feature_map)
        if not isinstance(boxes, Tensor):
            rois = convert_boxes_to_pooler_format([image.gt_boxes for image in boxes])
            return roi_avg_pool(projected, rois, 1 / self.stride)
        images = torch.arange(len(boxes), device=boxes.device)[:, None, None]
        rois = torch.cat([images.expand(-1, boxes.shape[1], 1), boxes], dim=2).flatten(0, 1)
        return roi_avg_pool(projected, rois, 1 / self.stride, check=False)


class _DetachedBatchNorm(nn.BatchNorm2d):
    """
    Batch norm whose statistics pass no gradient. Through them, the dissimilar instances' gradient
    would reach every other instance of the batch, around Eq. 9's stop-gradient.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, track_running_stats=False)

    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            cells = x.permute(0, 2, 3, 1).flatten(0, 2).to(torch.float32, copy=True)
            mean = cells.mean(0)
            variance = cells.sub_(mean).square_().mean(0)  # ten times as fast as var on a CPU
        return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)
