"""The output folder of pretraining or restyling."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from PIL import Image

from fsda_core.config.machine import leaves_gpu_unused
from fsda_core.engine.loop import Loop
from fsda_core.engine.step_log import NotFiniteError
from fsda_core.errors import UserError, some_of
from fsda_core.files import locked, require_unused
from fsda_core.log import log_to_file, logger
from fsda_core.report import picture_grid, save_picture

from ..training_state import STATE_FILE, TrainingState, state_of
from .gan import Gan
from .storage import save_gan
from .trainer import GanTrainer

GENERATOR_FILE = "generator.pth"
_COLUMNS, _ROWS = 8, 4


class GanRun:
    def __init__(self, folder: Path, seed: int, inputs: Mapping[str, Any], resume: bool) -> None:
        """Check that a run may write into `folder`. To resume, `inputs` must be as they were."""
        self.folder, self.seed = folder, seed
        if not resume:
            outputs = (GENERATOR_FILE, STATE_FILE, "samples", "log.txt", "metrics.json")
            require_unused(
                folder, outputs, "Pass --resume to continue that run, or choose another."
            )
        elif not (folder / STATE_FILE).exists():
            remedy = f"It has no {STATE_FILE} to resume from: choose another folder."
            require_unused(folder, [GENERATOR_FILE, "config.yaml"], remedy)
        inputs = {"SEED": seed, **inputs}
        self.save_period = inputs.pop("CHECKPOINT_PERIOD")
        self.state = TrainingState(folder, inputs, "a generator's training state", key="steps")

    def train(self, cfg: CfgNode, trainer: GanTrainer, steps: int) -> Path:
        """Train until `steps` are done in all, and return the generator's file."""
        save = partial(self._save, cfg, trainer)
        loop = Loop(trainer.step, self.seed, save, self.save_period, folder=self.folder)
        with locked(self.folder), log_to_file(self.folder / "log.txt"):
            start = self._restore(trainer, steps)
            if leaves_gpu_unused(cfg):
                logger.warning(
                    "Training on the CPU, though there is a GPU. See docs/installation.md."
                )
            try:
                loop.run(start, steps)
            except NotFiniteError as error:
                files = trainer.files.get(error.step)
                images = f", on {some_of(dict.fromkeys(files), 4)}" if files else ""
                raise UserError(
                    f"{error}{images}. No checkpoint has been saved since. Lower the stage's LR."
                ) from error
        logger.info(
            f"Generator: {self.folder / GENERATOR_FILE}\nSamples:   {self.folder / 'samples'}"
        )
        return self.folder / GENERATOR_FILE

    def _restore(self, trainer: GanTrainer, steps: int) -> int:
        if not self.state.saved:
            return 0
        done = self.state.restore(trainer.stateful_parts(), self.state.saved)
        if done > steps:
            raise UserError(f"{self.folder} has done {done} steps. Ask for more, not {steps}.")
        logger.info(f"{self.folder} has done {done} of {steps} steps.")
        return done

    def _save(self, cfg: CfgNode, trainer: GanTrainer, done: int) -> None:
        gan = trainer.result()
        self.state.write(state_of(trainer.stateful_parts(), done))
        save_gan(gan, self.folder / GENERATOR_FILE)
        save_picture(
            sample_grid(gan, gan.truncation_under(cfg)), self.folder / "samples" / f"{done:07d}.jpg"
        )
        trainer.files.clear()


def sample_grid(gan: Gan, truncation: float) -> Image.Image:
    """Always the same latents. Each row of a restyled generator has its twins above it."""
    versions = [gan.twin, gan] if gan.original else [gan]
    rows = gan.latents(_COLUMNS * _ROWS // len(versions), 0).split(_COLUMNS)
    images = [
        image for z in rows for version in versions for image in version.render(z, truncation)
    ]
    return picture_grid([Image.fromarray(image) for image in images], _COLUMNS)
