"""The work of `fsda adapt`, and the conclusion that it shares with `fsda factory run`."""

from .chain import AdaptationChain, Methods, data_flags
from .command import run_adaptation
from .conclusion import OUTPUTS, conclude, offer
from .findings import Outcome
from .resuming import kept_settings

__all__ = [
    "OUTPUTS",
    "AdaptationChain",
    "Methods",
    "Outcome",
    "conclude",
    "data_flags",
    "kept_settings",
    "offer",
    "run_adaptation",
]
