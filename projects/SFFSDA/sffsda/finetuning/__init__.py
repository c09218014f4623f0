"""Target adaptation: the source detector learns from the synthesized set."""

from .guard import ForgettingGuard
from .stage import finetune
from .trainer import SFFSDATrainer

__all__ = ["ForgettingGuard", "SFFSDATrainer", "finetune"]
