"""Refusing impossible settings before any work starts."""

import math
import re
import reprlib
from collections.abc import Collection
from functools import reduce
from typing import Any

from detectron2 import config as d2_config
from detectron2.config import CfgNode

from .. import limits
from ..errors import UserError, some_of
from ..log import logger
from .defaults import get_cfg
from .merge import as_lists, flatten

DATA_KEYS = ("DATASETS.TRAIN", "DATASETS.SHOTS", "DATASETS.UNLABELLED", "DATASETS.TEST")

_SHORT = reprlib.Repr()
_SHORT.maxstring = 200


def require(cfg: CfgNode, key: str, holds: bool, expectation: str) -> None:
    if not holds:
        raise UserError(f"{key} must be {expectation}, not {_SHORT.repr(_value(cfg, key))}.")


def require_choice(cfg: CfgNode, key: str, choices: Collection[str]) -> None:
    require(cfg, key, _value(cfg, key) in choices, f"one of {', '.join(map(repr, choices))}")


def require_range(cfg: CfgNode, key: str, low: float, high: float = math.inf) -> None:
    value = _value(cfg, key)
    expectation = f"at least {low}" if high == math.inf else f"from {low} to {high}"
    require(cfg, key, low <= value <= high and math.isfinite(value), expectation)


def check_core_config(cfg: CfgNode) -> None:
    for key, bounds in _RANGES.items():
        require_range(cfg, key, *bounds)
    for key, choices in _CHOICES.items():
        require_choice(cfg, key, choices)
    for key in (*DATA_KEYS, "MODEL.CLASSES", "TEACHER.MODELS"):
        require(cfg, key, all(isinstance(v, str) for v in _value(cfg, key)), "a list of names")
    _check_pixels(cfg)
    gains = cfg.INPUT.HSV_JITTER
    valid = len(gains) == 3 and all(isinstance(g, int | float) and 0 <= g <= 1 for g in gains)
    require(cfg, "INPUT.HSV_JITTER", valid, "three numbers from 0 to 1")
    factors = cfg.SOLVER.BACKBONE_LR_FACTORS
    valid = len(factors) == 2 and all(isinstance(f, int | float) and 0 < f < 1e6 for f in factors)
    require(cfg, "SOLVER.BACKBONE_LR_FACTORS", valid, "two numbers above 0")
    domains = cfg.DATALOADER.DOMAINS
    valid = domains in (("source",), ("target",), ("source", "target"))
    require(cfg, "DATALOADER.DOMAINS", valid, "source, target or ('source', 'target')")
    require_range(cfg, "SOLVER.IMS_PER_BATCH", len(domains))


def _check_pixels(cfg: CfgNode) -> None:
    pixels = cfg.INPUT.PIXELS
    for key in ("RANGE", "MEASURED_RANGE"):
        values = pixels[key]
        numbers = all(isinstance(value, int | float) and abs(value) < 1e38 for value in values)
        valid = not values or (numbers and len(values) == 2 and values[0] < values[1])
        require(cfg, f"INPUT.PIXELS.{key}", valid, "black and white, such as 0,4095")
    valid = len(pixels.CHANNELS) < 4 and all(type(c) is int and c >= 0 for c in pixels.CHANNELS)
    require(cfg, "INPUT.PIXELS.CHANNELS", valid, "up to three numbers from 0, such as 1,0")
    valid = re.fullmatch(r"max|\d{0,9}", pixels.PLANE, re.ASCII) is not None
    require(cfg, "INPUT.PIXELS.PLANE", valid, "a number from 0, or 'max'")
    tiles = cfg.INPUT.TILES
    valid = not tiles.FRAME or cfg.INPUT.MAX_SIZE_TEST <= 4 * tiles.FRAME
    require(cfg, "INPUT.MAX_SIZE_TEST", valid, "at most four times the frames' size")
    require(cfg, "MODEL.CLASSES", len(cfg.MODEL.CLASSES) <= limits.CLASSES, "a shorter list")


def warn_of_unread_keys(cfg: CfgNode, detector_keys: tuple[str, ...]) -> None:
    """Detectron2's config has hundreds of keys for other detectors and for its own trainer."""
    values, defaults = flatten(cfg), flatten(get_cfg())
    unread = flatten(d2_config.get_cfg()).keys() - {*_RANGES, *_CHOICES, *_OTHER_KEYS_READ}
    unread = {key for key in unread if not key.startswith(detector_keys)}
    if changed := sorted(key for key in unread if as_lists(values[key]) != as_lists(defaults[key])):
        logger.warning(f"fsda does not read {some_of(changed)}. See docs/configuration.md.")


def _value(cfg: CfgNode, key: str) -> Any:
    return reduce(getattr, key.split("."), cfg)


_RANGES: dict[str, tuple[float, ...]] = {
    "SEED": (0, 2**31),
    "DATASETS.PSEUDO_LABELS.SCORE_THRESH": (0, 1),
    "TEACHER.SOURCE_STEPS": (0,),
    "TEACHER.ADAPTATION_STEPS": (0,),
    "TEACHER.SCORE_THRESH": (0, 1),
    "TEACHER.DOUBT_FACTOR": (0, 1),
    "TEACHER.SHARE": (0, 1),
    "TEACHER.STEPS_FACTOR": (1,),
    "DATALOADER.TARGET_SHARE": (0, 1),
    "DATALOADER.NUM_WORKERS": (-1,),
    "DATALOADER.CACHE_MB": (0,),
    "INPUT.MAX_SIZE_TRAIN": (64, 8192),
    "INPUT.MAX_SIZE_TEST": (32, 8192),
    "INPUT.MIN_SIZE_TEST": (0,),
    "INPUT.OBJECT_SIZE": (0, 8192),
    "INPUT.TILES.FRAME": (0,),
    "INPUT.TILES.OVERLAP": (0,),
    "INPUT.SSD.MAX_ZOOM_OUT": (1, 100),
    "INPUT.MOSAIC_PROB": (0, 1),
    "INPUT.MIXUP_PROB": (0, 1),
    "INPUT.MIXUP_MAX_BOXES": (0,),
    "INPUT.SCALE_JITTER": (0, 0.9),
    "INPUT.SHIFT_JITTER": (0, 0.5),
    "SOLVER.MAX_ITER": (0,),
    "SOLVER.BASE_LR": (0,),
    "SOLVER.UNTRAINED_LR_FACTOR": (0,),
    "SOLVER.HEAD_LR_FACTOR": (0,),
    "SOLVER.WARMUP_ITERS": (0,),
    "SOLVER.FINAL_LR_FACTOR": (0, 1),
    "SOLVER.MOMENTUM": (0.001, 0.999),
    "SOLVER.WEIGHT_DECAY": (0,),
    "SOLVER.MAX_GRAD_NORM": (1e-6,),
    "SOLVER.CHECKPOINT_PERIOD": (1,),
    "SOLVER.EMA.DECAY": (0, 1),
    "SOLVER.EMA.RAMP_ITERS": (1,),
    "TEST.DETECTIONS_PER_IMAGE": (1,),
    "TEST.EVAL_PERIOD": (0,),
}
_CHOICES = {
    "INPUT.FORMAT": ("RGB", "BGR"),
    "INPUT.RANDOM_FLIP": ("horizontal", "vertical", "none"),
    "SOLVER.OPTIMIZER": ("AdamW", "Muon", "SGD"),
    "SOLVER.PRECISION": ("auto", "float32", "bfloat16", "float16"),
}
_OTHER_KEYS_READ = (
    "OUTPUT_DIR",
    "MODEL.DEVICE",
    "MODEL.WEIGHTS",
    "MODEL.META_ARCHITECTURE",
    "MODEL.BACKBONE.NAME",
    "DATASETS.TRAIN",
    "DATASETS.TEST",
    "SOLVER.IMS_PER_BATCH",
)
