import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling.box_regression import Box2BoxTransform
from torch import Tensor, nn
from torchvision.ops import box_convert

from ...config import require

# Between priors and boxes. The weights are the inverses of SSD's "variances".
BOX_CODING = Box2BoxTransform(weights=(10.0, 10.0, 5.0, 5.0))


class Priors(nn.Module):
    """SSD's default boxes. See `MODEL.SSD` in the config for the arguments."""

    shapes: Tensor  # the widths and heights of one cell of each level

    def __init__(
        self,
        sizes: Sequence[float],
        aspect_ratios: Sequence[Sequence[float]],
        steps: Sequence[float],
        clip_centres: bool,
    ) -> None:
        super().__init__()
        self.aspect_ratios, self.steps, self.clip_centres = aspect_ratios, steps, clip_centres
        shapes = []
        for (size, following), ratios in zip(pairwise(sizes), aspect_ratios, strict=True):
            shapes += [(size, size), (math.sqrt(size * following),) * 2]
            for root in map(math.sqrt, ratios):
                shapes += [(size * root, size / root), (size / root, size * root)]
        self.register_buffer("shapes", torch.tensor(shapes), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, levels: int) -> "Priors":
        ssd = cfg.MODEL.SSD
        valid = len(ssd.ASPECT_RATIOS) == levels and all(map(_positive, ssd.ASPECT_RATIOS))
        require(cfg, "MODEL.SSD.ASPECT_RATIOS", valid, f"{levels} lists of ratios")
        valid = len(ssd.PRIOR_SIZES) == levels + 1 and _positive(ssd.PRIOR_SIZES)
        require(cfg, "MODEL.SSD.PRIOR_SIZES", valid, f"{levels + 1} sizes")
        valid = len(ssd.STEPS) in (0, levels) and _positive(ssd.STEPS)
        require(cfg, "MODEL.SSD.STEPS", valid, f"empty, or {levels} steps")
        return cls(ssd.PRIOR_SIZES, ssd.ASPECT_RATIOS, ssd.STEPS, ssd.CLIP_CENTRES)

    def per_cell(self) -> list[int]:
        return [2 + 2 * len(ratios) for ratios in self.aspect_ratios]

    def forward(self, map_sides: Sequence[int], side: int) -> Tensor:
        """`[P,4]` corners in pixels of a square image, by level, row, column and shape."""
        levels = []
        for level, shapes in enumerate(self.shapes.clamp(max=side).split(self.per_cell())):
            step = self.steps[level] if self.steps else side / map_sides[level]
            line = (torch.arange(map_sides[level], device=shapes.device) + 0.5) * step
            line = line.clamp(max=side) if self.clip_centres else line
            centres = torch.stack(torch.meshgrid(line, line, indexing="xy"), dim=-1).view(-1, 1, 2)
            levels.append(torch.cat(torch.broadcast_tensors(centres, shapes), dim=-1).flatten(0, 1))
        return box_convert(torch.cat(levels), "cxcywh", "xyxy")


def _positive(values: Any) -> bool:
    is_list = isinstance(values, list | tuple)
    return is_list and all(isinstance(value, int | float) and value > 0 for value in values)
