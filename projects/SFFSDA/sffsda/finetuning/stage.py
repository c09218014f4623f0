"""`fsda factory finetune`."""

from collections.abc import Sequence
from pathlib import Path

from detectron2.config import CfgNode

from fsda_core.checkpoint import read_checkpoint
from fsda_core.data import Role
from fsda_core.engine import RunData, run_folder
from fsda_core.evaluation import load_test_set
from fsda_core.log import logger

from ..generated_set import load_generated, twins_of
from .trainer import SFFSDATrainer, guarded_classes


def finetune(
    cfg: CfgNode,
    data: str | Path,
    out: Path,
    resume: bool = False,
    twins: Sequence[Path] | None = None,
    backgrounds: str | Path | None = None,
) -> Path:
    """
    Train the detector in `MODEL.WEIGHTS`, or a new one, on `data`, and return its file.

    Args:
        twins: sets in the source's look for the guard. By default those written with `data`.
        backgrounds: the `images.json` of a survey. By default `SFFSDA.SCENES.BACKGROUNDS`.
    """
    shots = load_generated(data, cfg, Role.SHOTS)
    shots.require_boxes("Give the images.json that `fsda factory synthesize` wrote.")
    cfg = cfg.clone()
    cfg.OUTPUT_DIR = str(out)
    if backgrounds:
        cfg.SFFSDA.SCENES.BACKGROUNDS = str(backgrounds)
    twins = twins_of(data) if twins is None else twins
    classes = read_checkpoint(cfg.MODEL.WEIGHTS).classes(cfg) if cfg.MODEL.WEIGHTS else []
    if not guarded_classes(cfg, classes, [shots]):
        twins = []
    cfg.DATASETS.SHOTS, cfg.DATASETS.TRAIN = (str(data),), tuple(map(str, twins))
    cfg.DATALOADER.DOMAINS = ("source", "target") if twins else ("target",)
    tests = [load_test_set(name, cfg) for name in cfg.DATASETS.TEST]
    run_data = RunData([load_generated(file, cfg) for file in twins], [shots], tests)
    run_data.check(cfg)
    SFFSDATrainer(cfg, resume, run_data).run()
    logger.info(f"Model: {out / run_folder.FINAL_MODEL}")
    return out / run_folder.FINAL_MODEL
