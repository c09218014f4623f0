from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch
from detectron2.structures import Boxes, Instances


class Domain(IntEnum):
    SOURCE = 0
    TARGET = 1


@dataclass(frozen=True)
class Sample:
    """An image on its way through augmentation. Its arrays may be cached: never write to them."""

    image: np.ndarray  # [H,W,3] uint8 RGB
    boxes: np.ndarray  # [K,4] float: x0, y0, x1, y1 in pixels
    classes: np.ndarray  # [K] int64
    domains: np.ndarray  # [K] int64: the Domain of the object in each box

    def instances(self) -> Instances:
        return Instances(
            self.image.shape[:2],
            gt_boxes=Boxes(torch.tensor(self.boxes)),
            gt_classes=torch.tensor(self.classes),
            gt_domain=torch.tensor(self.domains),
        )
