"""A run's output folder, in Detectron2's layout. Two experiments never mix in one."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..checkpoint import Checkpoint, read_checkpoint, save_checkpoint
from ..config import flatten, read_file
from ..config.checks import DATA_KEYS
from ..config.merge import as_lists
from ..data import Dataset, Domain
from ..data.dataset import objects
from ..errors import UserError, some_of
from ..files import require_unused, write_text
from ..modeling import Detector

FORMAT_VERSION = 1
FINAL_MODEL = "model_final.pth"
_TAG = "last_checkpoint"
OUTPUTS = ("config.yaml", "log.txt", "metrics.json", _TAG, "model_*.pth", "inference")

# What may differ on resuming. RUN.INPUT_DIGEST stands for the paths, so that files can move.
FREE_KEYS = (
    "OUTPUT_DIR",
    "MODEL.WEIGHTS",
    "MODEL.DEVICE",
    *DATA_KEYS,
    "DATASETS.CLASS_MAP",
    "DATALOADER.NUM_WORKERS",
    "DATALOADER.CACHE_MB",
    "SOLVER.CHECKPOINT_PERIOD",
    "SOLVER.PRECISION",
    "TEST.",
)


class RunFolder:
    def __init__(self, cfg: CfgNode) -> None:
        self.cfg = cfg
        self.path = Path(cfg.OUTPUT_DIR)
        self.config = self.path / "config.yaml"

    def claim(self, resume: bool, unused_keys: Sequence[str] = ()) -> Checkpoint | None:
        """
        Check that this run may write here, and return what it continues from, if anything.

        Args:
            unused_keys: keys and sections that have no effect on this run, and so may differ.
        """
        if not (resume and is_run(self.path)):
            require_no_outputs(self.path, resume)
            return None
        saved = read_file(self.config)
        if saved["RUN.FORMAT_VERSION"] != FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a newer fsda. Upgrade fsda to resume it.")
        if (latest := _latest_checkpoint(self.path)) is None:
            return None
        if changes := self._changes_since(saved, (*FREE_KEYS, *unused_keys)):
            raise UserError(
                f"Cannot resume the run in {self.path}, because this one differs: "
                f"{some_of(changes)}. Repeat its settings, or choose another folder."
            )
        return read_checkpoint(latest)

    def save_config(self) -> None:
        write_text(self.config, self.cfg.dump())

    def save_progress(self, detector: Detector, training: dict[str, Any]) -> None:
        """Save a checkpoint to resume from, in the place of the previous one."""
        previous, path = (
            _latest_checkpoint(self.path),
            self.path / f"model_{training['iteration']:07d}.pth",
        )
        save_checkpoint(path, self.cfg, detector, training)
        write_text(self.path / _TAG, path.name)
        if previous and previous != path and previous in self.path.glob("model_[0-9]*.pth"):
            previous.unlink()

    def save_final(self, detector: Detector) -> None:
        save_checkpoint(self.path / FINAL_MODEL, self.cfg, detector)
        write_text(self.path / _TAG, FINAL_MODEL)

    def _changes_since(self, saved: dict[str, Any], free: tuple[str, ...]) -> list[str]:
        changes = []
        for key, value in flatten(self.cfg).items():
            if key in saved and not key.startswith(free) and as_lists(value) != saved[key]:
                inputs = "the training data or the starting weights have changed"
                changes.append(
                    inputs if key == "RUN.INPUT_DIGEST" else f"{key} was {saved[key]}, is {value}"
                )
        return changes


def rewind_metrics(folder: Path, steps: int) -> None:
    """Keep the lines of `metrics.json` that are whole, and of the first `steps`."""
    if (path := folder / "metrics.json").exists():
        lines = path.read_text(errors="replace").splitlines(keepends=True)
        found = (re.fullmatch(r'{.*"iteration": (\d+)\b.*}\n', line) for line in lines)
        write_text(path, "".join(line[0] for line in found if line and int(line[1]) < steps))


def is_run(folder: Path) -> bool:
    config = folder / "config.yaml"
    return config.exists() and bool(read_file(config).get("RUN.FORMAT_VERSION"))


def require_no_outputs(folder: Path, resume: bool, outputs: Sequence[str] = OUTPUTS) -> None:
    """For a folder in which there is no run to continue."""
    if resume:
        require_unused(folder, outputs, "It is not a run of fsda's: choose another folder.")
    else:
        require_unused(folder, outputs, "Pass --resume to continue that run, or choose another.")


def weights_of_run(folder: Path) -> Path:
    if (latest := _latest_checkpoint(folder)) is None:
        raise UserError(f"The run in {folder} has saved no model yet. Give MODEL.WEIGHTS.")
    return latest


def input_digest(weights: str, training_sets: Mapping[Domain, Sequence[Dataset]]) -> str:
    """A hash of the starting weights, the training labels, and the shots' image files."""
    digest = hashlib.sha256()
    for tensor in read_checkpoint(weights).state.values() if weights else ():
        digest.update(tensor.numpy().tobytes())
    for domain, datasets in training_sets.items():
        for dataset in datasets:
            for record in dataset.records:
                file = record["file_name"]
                boxes = [(dataset.classes[b["category_id"]], b["bbox"]) for b in objects(record)]
                digest.update(
                    repr(
                        (os.path.basename(file), record["width"], record["height"], boxes)
                    ).encode()
                )
                if domain == Domain.TARGET:  # the others may be too large to read twice
                    digest.update(Path(file).read_bytes())
    return f"sha256:{digest.hexdigest()}"


def _latest_checkpoint(folder: Path) -> Path | None:
    if (folder / FINAL_MODEL).exists():
        return folder / FINAL_MODEL
    return folder / (folder / _TAG).read_text().strip() if (folder / _TAG).exists() else None
