"""SF-FSDA (Sun et al.): source-free few-shot domain adaptation with a labelled-data factory."""

from . import paper_datasets  # noqa: F401  (registers them)
from .agreement import twin_agreement
from .config import add_sffsda_config
from .factory import load_config, run_factory
from .finetuning import SFFSDATrainer, finetune
from .label_head import fit_head, load_head
from .labelling import LabelSet, label
from .metrics import measure
from .pretraining import pretrain
from .restyling import Guidance, adapt_generator
from .scenes import survey
from .stylegan2 import Gan, load_gan
from .synthesis import sample, synthesize

__all__ = [
    "Gan",
    "Guidance",
    "LabelSet",
    "SFFSDATrainer",
    "adapt_generator",
    "add_sffsda_config",
    "finetune",
    "fit_head",
    "label",
    "load_config",
    "load_gan",
    "load_head",
    "measure",
    "pretrain",
    "run_factory",
    "sample",
    "survey",
    "synthesize",
    "twin_agreement",
]
