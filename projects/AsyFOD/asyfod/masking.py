"""Section 3.2.2: task-oriented supervised training."""

from collections.abc import Sequence

import torch
from detectron2.structures import Instances
from torch import Tensor, nn

from fsda_core.data.targets import Targets

# Each masked task's field in `Targets`, and in `Instances`.
_MASKED_FIELDS = {
    "none": {},
    "classification": {"class_weights": "gt_cls_weight"},  # Eq. 10 and 11
    "both": {"class_weights": "gt_cls_weight", "box_weights": "gt_box_weight"},
}


class Masking(nn.Module):
    """
    The paper gives every dissimilar instance the weight 0, which starves a class that the shots
    show once. With `half_weight_boxes`, the source gives way only as far as the shots take over.

    Args:
        shot_counts: how many boxes of each class the shots have.
    """

    lost: Tensor  # for each class, the weight that a dissimilar instance loses

    def __init__(
        self, strategy: str, shot_counts: Sequence[int], half_weight_boxes: int = 0
    ) -> None:
        super().__init__()
        self.fields, counts = _MASKED_FIELDS[strategy], torch.tensor(shot_counts)
        lost = counts / (counts + half_weight_boxes).clamp(min=1)
        self.register_buffer("lost", lost, persistent=False)

    def masked(self, targets: Targets, dissimilar: Tensor) -> Targets:
        """Weigh the dissimilar instances (`[N,K]`) down in the masked losses."""
        return targets._replace(
            **dict.fromkeys(self.fields, self._weights(targets.classes, dissimilar))
        )

    def forward(self, instances: Sequence[Instances], dissimilar: Tensor) -> None:
        """The same in place, with a mask over all the images' boxes."""
        weights = self._weights(torch.cat([x.gt_classes for x in instances]), dissimilar)
        for image, weight in zip(instances, weights.split(list(map(len, instances))), strict=True):
            for field in self.fields.values():
                image.set(field, weight)

    def _weights(self, classes: Tensor, dissimilar: Tensor) -> Tensor:
        return 1 - dissimilar * self.lost.to(dissimilar.device)[classes]
