"""Shapes: N images, C classes, a GxG grid over the generator's whole square."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_convert

_COARSE_BLOCKS = 5  # 4 to 64 pixels
_HEAT_BIAS = -2.19
_MAX_BOXES = 100
_NMS_IOU = 0.5


class Prediction(NamedTuple):
    heat: Tensor  # [N,C,G,G] logits of an object's centre
    offset: Tensor  # [N,2,G,G] from a cell's corner to that centre, in cells
    size: Tensor  # [N,2,G,G] in cells


def block_outputs(activations: Sequence[Tensor]) -> list[Tensor]:
    """The maps that the head reads."""
    return list(activations[::2][:_COARSE_BLOCKS])


class LabelHead(nn.Module):
    """
    The paper enlarges the maps and concatenates them, which takes 168 MB an image. Here each is
    standardised and projected first, and they are summed.
    """

    def __init__(
        self,
        classes: Sequence[str],
        channels: Sequence[int],
        width: int,
        grid: int,
        resolution: int,
        margin: int,
    ) -> None:
        """`channels`, `resolution` and `margin` are the generator's."""
        super().__init__()
        self.classes, self.channels = list(classes), list(channels[:_COARSE_BLOCKS])
        self.width, self.grid, self.resolution, self.margin = width, grid, resolution, margin
        # Their statistics are set once, by `standardize`.
        self.norms = nn.ModuleList(nn.BatchNorm2d(n, affine=False) for n in self.channels)
        self.projections = nn.ModuleList(nn.Conv2d(n, width, 1) for n in self.channels)
        self.branches = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, n, 1))
            for n in (len(classes), 2, 2)
        )
        *_, heat_bias = self.branches[0].parameters()
        nn.init.constant_(heat_bias, _HEAT_BIAS)

    @torch.no_grad()
    def standardize(self, maps: Sequence[Tensor]) -> None:
        for norm, level in zip(self.norms, maps, strict=True):
            norm.running_var, norm.running_mean = torch.var_mean(level, (0, 2, 3))

    def forward(self, maps: Sequence[Tensor], dropout: float = 0.0) -> Prediction:
        x = maps[0].new_zeros(())
        for norm, projection, level in zip(self.norms.eval(), self.projections, maps, strict=True):
            level = projection(F.dropout2d(norm(level), dropout))
            x = x + F.interpolate(level, self.grid, mode="bilinear")
        heat, offset, size = (branch(x) for branch in self.branches)
        return Prediction(heat, offset, size.exp() * self.grid / 4)

    def to_cells(self, boxes: Tensor) -> Tensor:
        """`[K,4]` corners in the image -> centres and sizes on the grid."""
        in_square = boxes + boxes.new_tensor([0, self.margin] * 2)
        return box_convert(in_square, "xyxy", "cxcywh") * self.grid / self.resolution

    @torch.no_grad()
    def detect(self, maps: Sequence[Tensor], threshold: float) -> list[Instances]:
        """Each image's boxes, on the CPU."""
        results = []
        for heat, offset, size in zip(*(part.cpu() for part in self(maps)), strict=True):
            heat = heat.sigmoid()
            peaks = (heat == F.max_pool2d(heat, 3, 1, 1)) & (heat > threshold)
            classes, rows, columns = peaks.nonzero(as_tuple=True)
            centres = torch.stack([columns, rows]) + offset[:, rows, columns]
            cells = torch.cat([centres, size[:, rows, columns]]).T
            corners = box_convert(cells * self.resolution / self.grid, "cxcywh", "xyxy")
            found = Instances(
                (self.resolution - 2 * self.margin, self.resolution),
                pred_boxes=Boxes(corners - torch.tensor([0, self.margin] * 2)),
                scores=heat[peaks],
                pred_classes=classes,
            )
            found.pred_boxes.clip(found.image_size)
            found = found[found.pred_boxes.nonempty(threshold=1)]
            keep = batched_nms(found.pred_boxes.tensor, found.scores, found.pred_classes, _NMS_IOU)
            results.append(found[keep[:_MAX_BOXES]])
        return results
