"""The one training loop, and the work behind `fsda train --eval-only` and `fsda predict`."""

from .launch import launch, locked_by_group
from .model_commands import evaluate_checkpoint, predict
from .predictor import Predictor
from .run_data import RunData
from .trainer import Trainer

__all__ = [
    "Predictor",
    "RunData",
    "Trainer",
    "evaluate_checkpoint",
    "launch",
    "locked_by_group",
    "predict",
]
