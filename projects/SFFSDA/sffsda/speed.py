"""The light SSD's and the generator's part of `fsda benchmark speed`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fsda_core.benchmark.detector import TimedSteps, inference_speed
from fsda_core.benchmark.timing import take_turns

from .config import config_file
from .finetuning import SFFSDATrainer
from .pretraining import build_trainer

# R1 is paid once in so many steps.
_STEPS_AT_ONCE = 16
_RENDERED = 64


def measure_speed(settings: Sequence[Any], rounds: int) -> dict[str, Any]:
    """The rows of the speed table. `settings` name the data and an unused `OUTPUT_DIR`."""
    offline = ["MODEL.TIMM.PRETRAINED", False]
    trainer = SFFSDATrainer(SFFSDATrainer.load_config(config_file("ssd-light"), offline, settings))
    steps = TimedSteps(trainer)
    rows = {
        "SSD step": steps.report(take_turns({"step": steps}, rounds)["step"]),
        "SSD inference": inference_speed(trainer, rounds),
    }

    pretraining = trainer.cfg.SFFSDA.PRETRAIN
    gan_trainer = build_trainer(trainer.cfg, trainer.data.source[0])
    gan = gan_trainer.result()

    def train(first: int) -> None:
        for number in range(first, first + _STEPS_AT_ONCE):
            gan_trainer.step(number, np.random.default_rng(number))

    trained = _STEPS_AT_ONCE * pretraining.BATCH_SIZE
    work: dict[str, tuple[Callable[[], object], int]] = {
        "Generator, 16 first steps": (partial(train, 0), trained),
        "Generator, 16 last steps": (partial(train, pretraining.STEPS - _STEPS_AT_ONCE), trained),
        "Generator inference": (lambda: list(gan.render(gan.latents(_RENDERED, 0), 1)), _RENDERED),
    }
    timings = take_turns({name: call for name, (call, _) in work.items()}, max(1, rounds // 10))
    for name, (_, images) in work.items():
        rows[name] = {**timings[name]._asdict(), "images": images, "stages": {}}
    return rows
