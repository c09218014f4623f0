"""Section 3.2.2: task-oriented supervised training."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from detectron2.structures import Instances
from torch import Tensor

from fsda_core.devices import send

_MASKED_FIELDS = {
    "none": (),
    "classification": ("gt_cls_weight",),  # Eq. 10 and 11
    "both": ("gt_cls_weight", "gt_box_weight"),
}


@dataclass(frozen=True)
class Masking:
    """
    The paper gives every dissimilar instance the weight 0, which starves a class that the shots
    show once. With `half_weight_boxes`, the source gives way only as far as the shots take over.

    Attributes:
        shot_counts: how many boxes of each class the shots have.
    """

    strategy: str
    shot_counts: Sequence[int]
    half_weight_boxes: int = 0

    def __call__(self, instances: Sequence[Instances], dissimilar: Tensor) -> None:
        """Weigh the dissimilar instances (`[K]`, over all images) down in the masked losses."""
        counts = torch.tensor(self.shot_counts)[torch.cat([x.gt_classes for x in instances])]
        lost = counts / (counts + self.half_weight_boxes).clamp(min=1)
        weights = 1 - dissimilar * send(lost, dissimilar.device)
        for image, weight in zip(instances, weights.split(list(map(len, instances))), strict=True):
            for field in _MASKED_FIELDS[self.strategy]:
                image.set(field, weight)
