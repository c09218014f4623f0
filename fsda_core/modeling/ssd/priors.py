import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling.box_regression import Box2BoxTransform
from torch import Tensor
from torchvision.ops import box_convert

from ...config import require

# Between priors and boxes. The weights are the inverses of SSD's "variances".
BOX_CODING = Box2BoxTransform(weights=(10.0, 10.0, 5.0, 5.0))


@dataclass(frozen=True)
class Priors:
    """SSD's default boxes. See `MODEL.SSD` in the config for the fields."""

    sizes: Sequence[float]
    aspect_ratios: Sequence[Sequence[float]]
    steps: Sequence[float]
    clip_centres: bool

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

    def __call__(self, map_sides: Sequence[int], side: int) -> Tensor:
        """`[P,4]` corners in pixels of a square image, by level, row, column and shape."""
        levels = []
        for level, cells in enumerate(map_sides):
            step = self.steps[level] if self.steps else side / cells
            line = ((torch.arange(cells) + 0.5) * step).clamp(
                max=side if self.clip_centres else 1e9
            )
            centres = torch.stack(torch.meshgrid(line, line, indexing="xy"), dim=-1).view(-1, 1, 2)
            shapes = self._shapes(level).clamp(max=side)
            levels.append(torch.cat(torch.broadcast_tensors(centres, shapes), dim=-1).flatten(0, 1))
        return box_convert(torch.cat(levels), "cxcywh", "xyxy")

    def _shapes(self, level: int) -> Tensor:
        size, between = self.sizes[level], math.sqrt(self.sizes[level] * self.sizes[level + 1])
        shapes = [(size, size), (between, between)]
        for root in map(math.sqrt, self.aspect_ratios[level]):
            shapes += [(size * root, size / root), (size / root, size * root)]
        return torch.tensor(shapes)


def _positive(values: Any) -> bool:
    is_list = isinstance(values, list | tuple)
    return is_list and all(isinstance(value, int | float) and value > 0 for value in values)
