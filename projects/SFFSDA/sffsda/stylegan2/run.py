"""The output folder of pretraining or restyling."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import hooks
from detectron2.utils.events import JSONWriter
from PIL import Image

from fsda_core.checkpoint.unpickler import read_weights_file
from fsda_core.config.machine import leaves_gpu_unused
from fsda_core.engine.progress import Progress
from fsda_core.engine.run_folder import rewind_metrics
from fsda_core.errors import UserError, require_format, some_of
from fsda_core.files import atomic_write, locked, require_unused
from fsda_core.log import log_to_file, logger
from fsda_core.report import picture_grid, save_picture
from fsda_core.stopping import StopRequest

from .gan import Gan
from .storage import save_gan
from .trainer import GanTrainer

FORMAT_VERSION = 1
GENERATOR_FILE = "generator.pth"
_STATE_FILE = "training.pth"
_COLUMNS, _ROWS = 8, 4


class GanRun:
    def __init__(self, folder: Path, seed: int, inputs: Mapping[str, Any], resume: bool) -> None:
        """Check that a run may write into `folder`. To resume, `inputs` must be as they were."""
        self.folder = folder
        self.inputs = {"SEED": seed, **inputs}
        del self.inputs["CHECKPOINT_PERIOD"]
        self.saved: dict[str, Any] | None = None
        if not resume:
            outputs = (GENERATOR_FILE, _STATE_FILE, "samples", "log.txt", "metrics.json")
            require_unused(
                folder, outputs, "Pass --resume to continue that run, or choose another."
            )
        elif not (folder / _STATE_FILE).exists():
            remedy = f"It has no {_STATE_FILE} to resume from: choose another folder."
            require_unused(folder, [GENERATOR_FILE, "config.yaml"], remedy)
        else:
            self.saved = saved = read_weights_file(folder / _STATE_FILE)
            require_format(
                saved,
                FORMAT_VERSION,
                folder / _STATE_FILE,
                "a generator's training state",
                "inputs",
            )
            if changed := [k for k, v in self.inputs.items() if saved["inputs"].get(k, v) != v]:
                raise UserError(
                    f"Cannot resume the run in {folder}, because this one differs in "
                    f"{some_of(changed)}. Repeat its settings, or choose another folder."
                )

    def train(self, cfg: CfgNode, trainer: GanTrainer, steps: int) -> Path:
        """Train until `steps` are done in all, and return the generator's file."""
        stop = StopRequest()
        with locked(self.folder), log_to_file(self.folder / "log.txt"), stop.deferred():
            start = self._restore(trainer, steps)
            if leaves_gpu_unused(cfg):
                logger.warning(
                    "Training on the CPU, though there is a GPU. See docs/installation.md."
                )

            def save_when_due(_: GanTrainer) -> None:
                done = trainer.iter + 1
                due = done == steps or done % trainer.settings.CHECKPOINT_PERIOD == 0
                if due or stop.signal_number:
                    trainer.read_losses()
                    self._save(trainer, done, cfg)
                    stop.honour(saved_steps=done)

            if start < steps:
                rewind_metrics(self.folder, start)
                writer = hooks.PeriodicWriter([JSONWriter(str(self.folder / "metrics.json"))])
                saver = hooks.CallbackHook(after_step=save_when_due)
                trainer.register_hooks([Progress(), saver, writer])
                trainer.train(start, steps)
            else:  # it may have stopped between the two files
                self._save(trainer, start, cfg)
        logger.info(
            f"Generator: {self.folder / GENERATOR_FILE}\nSamples:   {self.folder / 'samples'}"
        )
        return self.folder / GENERATOR_FILE

    def _restore(self, trainer: GanTrainer, steps: int) -> int:
        if self.saved is None:
            return 0
        if self.saved["steps"] > steps:
            raise UserError(
                f"{self.folder} has done {self.saved['steps']} steps. Ask for more, not {steps}."
            )
        for name, part in trainer.stateful_parts().items():
            part.load_state_dict(self.saved[name])
        logger.info(f"{self.folder} has done {self.saved['steps']} of {steps} steps.")
        trainer.iter = self.saved["steps"] - 1
        return self.saved["steps"]

    def _save(self, trainer: GanTrainer, done: int, cfg: CfgNode) -> None:
        gan = trainer.result()
        state = {name: part.state_dict() for name, part in trainer.stateful_parts().items()}
        header = {"format_version": FORMAT_VERSION, "inputs": self.inputs, "steps": done}
        with atomic_write(self.folder / _STATE_FILE) as file:
            torch.save(header | state, file)
        save_gan(gan, self.folder / GENERATOR_FILE)
        save_picture(
            sample_grid(gan, gan.truncation_under(cfg)), self.folder / "samples" / f"{done:07d}.jpg"
        )


def sample_grid(gan: Gan, truncation: float) -> Image.Image:
    """Always the same latents. Each row of a restyled generator has its twins above it."""
    versions = [gan.twin, gan] if gan.original else [gan]
    rows = gan.latents(_COLUMNS * _ROWS // len(versions), 0).split(_COLUMNS)
    images = [
        image for z in rows for version in versions for image in version.render(z, truncation)
    ]
    return picture_grid([Image.fromarray(image) for image in images], _COLUMNS)
