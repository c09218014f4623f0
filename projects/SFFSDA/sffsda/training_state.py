"""`training.pth`, from which the generator's training and the label head's resume."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn, optim

from fsda_core.checkpoint.unpickler import read_weights_file
from fsda_core.errors import UserError, refusing_damage, require_format, some_of
from fsda_core.files import atomic_write

FORMAT_VERSION = 1
STATE_FILE = "training.pth"

Parts = Mapping[str, nn.Module | optim.Optimizer]


class TrainingState:
    """`saved` is the file's content, and empty for a new run."""

    def __init__(self, folder: Path, inputs: Mapping[str, Any], kind: str, key: str) -> None:
        """A file that is there must be `kind`, which has `key`, and be of the same `inputs`."""
        self.path, self.inputs, self.kind = folder / STATE_FILE, dict(inputs), kind
        self.saved: dict[str, Any] = {}
        if not self.path.exists():
            return
        self.saved = read_weights_file(self.path)
        require_format(self.saved, FORMAT_VERSION, self.path, kind, key)
        with refusing_damage(self.path, kind):
            changed = [k for k, v in inputs.items() if self.saved["inputs"].get(k, v) != v]
        if changed:
            raise UserError(
                f"Cannot resume the run in {folder}, because this one differs in "
                f"{some_of(changed)}. Repeat its settings, or choose another folder."
            )

    def restore(self, parts: Parts, entry: Mapping[str, Any]) -> int:
        """Load what :func:`state_of` gave, and return the number of steps that are done."""
        with refusing_damage(self.path, self.kind):
            for name, part in parts.items():
                state = entry[name]
                if isinstance(part, optim.Optimizer):  # keeps its options, which suit this device
                    state = state | {"param_groups": part.state_dict()["param_groups"]}
                part.load_state_dict(state)
            return entry["steps"]

    def write(self, content: Mapping[str, Any]) -> None:
        self.saved = {"format_version": FORMAT_VERSION, "inputs": self.inputs, **content}
        with atomic_write(self.path) as file:
            torch.save(self.saved, file)


def state_of(parts: Parts, steps: int) -> dict[str, Any]:
    return {"steps": steps, **{name: part.state_dict() for name, part in parts.items()}}
