"""
The models that come with fsda, listed in MODEL_ZOO.md. Their names also serve wherever a command
takes a `MODEL` or a `GENERATOR`. The functions follow `detectron2.model_zoo`.
"""

from ..checkpoint.zoo_files import (
    DETECTORS,
    GENERATORS,
    get_checkpoint_file,
    get_config_file,
    resolve,
)
from .models import get, get_config

__all__ = [
    "DETECTORS",
    "GENERATORS",
    "get",
    "get_checkpoint_file",
    "get_config",
    "get_config_file",
    "resolve",
]
