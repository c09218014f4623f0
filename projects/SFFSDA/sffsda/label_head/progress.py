"""What `fsda factory fit --resume` continues from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from fsda_core.checkpoint.unpickler import read_weights_file
from fsda_core.errors import UserError, require_format
from fsda_core.files import atomic_write
from fsda_core.stopping import StopRequest

FORMAT_VERSION = 1
STATE_FILE = "training.pth"
_PERIOD = 100  # steps


class FitProgress:
    """The state of the head's training and of each fold's, by name."""

    def __init__(self, folder: Path, inputs: Mapping[str, Any]) -> None:
        self.path, self.stop = folder / STATE_FILE, StopRequest()
        self.saved: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "inputs": dict(inputs),
            "heads": {},
        }
        if self.path.exists():
            self.saved = read_weights_file(self.path)
            require_format(self.saved, FORMAT_VERSION, self.path, "a fit's state", key="heads")
            if any(self.saved["inputs"].get(key, value) != value for key, value in inputs.items()):
                raise UserError(
                    f"Cannot resume the fit in {folder}: its labels or settings were others. "
                    "Repeat them, or choose another folder."
                )

    def restore(self, name: str, parts: Mapping[str, Any]) -> int:
        """Returns the number of steps that are done."""
        if (state := self.saved["heads"].get(name)) is None:
            return 0
        for key, part in parts.items():
            part.load_state_dict(state[key])
        return state["steps"]

    def after_step(self, name: str, parts: Mapping[str, Any], done: int, steps: int) -> None:
        if self.stop.signal_number or done % _PERIOD == 0 or done == steps:
            state = {key: part.state_dict() for key, part in parts.items()}
            self.saved["heads"][name] = {"steps": done, **state}
            with atomic_write(self.path) as file:
                torch.save(self.saved, file)
            self.stop.honour(saved_steps=done)
