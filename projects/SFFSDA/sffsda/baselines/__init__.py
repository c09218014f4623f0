"""What the factory is compared with. Those that train do so by the factory's own fine-tuning."""

from .stages import (
    BATCH_NORM,
    FEW_SHOT,
    PSEUDO_LABELS,
    SELF_TRAINING,
    batch_norm,
    few_shot,
    pseudo_labels,
    self_training,
)

__all__ = [
    "BATCH_NORM",
    "FEW_SHOT",
    "PSEUDO_LABELS",
    "SELF_TRAINING",
    "batch_norm",
    "few_shot",
    "pseudo_labels",
    "self_training",
]
