"""`fsda factory survey`, whose images become the scenes' backgrounds."""

from pathlib import Path

from detectron2.config import CfgNode

from fsda_core.checkpoint import read_checkpoint
from fsda_core.data import Dataset
from fsda_core.errors import UserError
from fsda_core.files import require_unused
from fsda_core.teaching.survey import SURVEY_OUTPUTS, surveyor, write_survey


def survey(cfg: CfgNode, targets: Dataset, out: Path, overwrite: bool = False) -> Path:
    """
    Write the target images as a model-labelled COCO set, and return its `images.json`. What the
    detector in `MODEL.WEIGHTS` is in doubt about is marked as a crowd.
    """
    if not cfg.MODEL.WEIGHTS:
        raise UserError("A survey is of the source detector's boxes: give --detector.")
    if not overwrite:
        require_unused(out, SURVEY_OUTPUTS, "Choose another folder.")
    detector, settings = read_checkpoint(cfg.MODEL.WEIGHTS).build(cfg), cfg.SFFSDA.SCENES
    labeller = surveyor(detector, targets, detector.recipe(cfg).side, cfg.SFFSDA.BATCH_NORM_PRIOR)
    return write_survey(labeller, targets, out, settings.SCORE_THRESH, settings.DOUBT_THRESH)
