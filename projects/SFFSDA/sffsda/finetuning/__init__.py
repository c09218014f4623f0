"""Target adaptation: the source detector learns from the synthesized set."""

from .stage import finetune
from .trainer import SFFSDATrainer

__all__ = ["SFFSDATrainer", "finetune"]
