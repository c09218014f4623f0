"""Which YOLOv5 to build: its layout and its scale."""

import math
from dataclasses import dataclass

from detectron2.config import CfgNode
from torch import nn

from ...config import require_choice, require_range
from .blocks import ACTIVATIONS, C3, SPP, BottleneckCSP, Conv, Focus

# Depth and width multipliers.
SIZES = {
    "n": (0.33, 0.25),
    "s": (0.33, 0.50),
    "m": (0.67, 0.75),
    "l": (1.00, 1.00),
    "x": (1.33, 1.25),
}
# Each layout with its own activation.
LAYOUTS = {"v6": "silu", "v5": "silu", "v3": "hardswish"}
# The backbone's outputs, with their strides.
STRIDES = {"c3": 8, "c4": 16, "c5": 32}


@dataclass(frozen=True)
class YoloSpec:
    """Builds layers. Their `width` and `repeats` are base values (size l's), scaled here."""

    layout: str
    activation: str
    depth: float
    width: float

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "YoloSpec":
        require_choice(cfg, "MODEL.YOLO.SIZE", ["", *SIZES])
        require_choice(cfg, "MODEL.YOLO.LAYOUT", LAYOUTS)
        require_choice(cfg, "MODEL.YOLO.ACTIVATION", ["", *ACTIVATIONS])
        require_range(cfg, "MODEL.YOLO.DEPTH", 0.01, 2)
        require_range(cfg, "MODEL.YOLO.WIDTH", 0.01, 2)
        yolo = cfg.MODEL.YOLO
        depth, width = SIZES.get(yolo.SIZE, (yolo.DEPTH, yolo.WIDTH))
        return cls(yolo.LAYOUT, yolo.ACTIVATION or LAYOUTS[yolo.LAYOUT], depth, width)

    def channels(self, width: int) -> int:
        return 8 * math.ceil(width * self.width / 8)

    def stem(self, width: int) -> nn.Module:
        if self.layout == "v6":
            return self.conv(3, width, kernel=6, stride=2)
        return Focus(3, self.channels(width), ACTIVATIONS[self.activation])

    def conv(self, inputs: int, width: int, kernel: int = 1, stride: int = 1) -> nn.Module:
        return Conv(inputs, self.channels(width), ACTIVATIONS[self.activation], kernel, stride)

    def block(self, inputs: int, width: int, repeats: int, shortcut: bool) -> nn.Module:
        block = BottleneckCSP if self.layout == "v3" else C3
        repeats = max(1, round(repeats * self.depth))
        return block(inputs, self.channels(width), ACTIVATIONS[self.activation], repeats, shortcut)

    def pooling(self, inputs: int, width: int) -> nn.Module:
        return SPP(inputs, self.channels(width), ACTIVATIONS[self.activation])
