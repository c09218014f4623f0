"""AsyFOD (Gao et al., CVPR 2023): few-shot domain adaptation with labelled source data."""

from . import paper_datasets  # noqa: F401  (registers them)
from .adaptation import adapt
from .config import add_asyfod_config
from .meta_arch import AsyFOD
from .trainer import AsyFODTrainer

__all__ = ["AsyFOD", "AsyFODTrainer", "adapt", "add_asyfod_config"]
