"""Section 3.2.2: task-oriented supervised training."""

from collections.abc import Sequence

from detectron2.structures import Instances
from torch import Tensor

_MASKED_FIELDS = {
    "none": (),
    "classification": ("gt_cls_weight",),  # Eq. 10 and 11
    "both": ("gt_cls_weight", "gt_box_weight"),
}


def mask_dissimilar(instances: Sequence[Instances], dissimilar: Tensor, strategy: str) -> None:
    """Give the dissimilar instances (`[K]`, over all images) zero weight in the masked losses."""
    weights = (~dissimilar).float().split([len(image) for image in instances])
    for image, weight in zip(instances, weights, strict=True):
        for field in _MASKED_FIELDS[strategy]:
            image.set(field, weight)
