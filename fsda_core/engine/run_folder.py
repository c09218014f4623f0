"""A run's output folder, in Detectron2's layout. Two experiments never mix in one."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..checkpoint import Checkpoint, read_checkpoint, save_checkpoint
from ..checkpoint.detector import DEFAULT_THRESHOLD
from ..config import flatten, read_file
from ..config.checks import DATA_KEYS
from ..config.merge import as_lists
from ..data import Dataset, Domain
from ..data.dataset import objects
from ..errors import UserError, some_of
from ..files import atomic_write, require_unused, write_text
from ..modeling import Detector

FORMAT_VERSION = 1
FINAL_MODEL = "model_final.pth"
REJECTED_MODEL = "model_rejected.pth"
_TAG = "last_checkpoint"
TEACHER_LABELS, TEACHER_SHEET = "teacher_labels.json", "teacher_labels.jpg"
OUTPUTS = (
    *("config.yaml", "log.txt", "metrics.json", _TAG, "model_*.pth", "inference"),
    *(TEACHER_LABELS, TEACHER_SHEET),
)

# What may differ on resuming. The digests stand for the paths, so that files can move.
FREE_KEYS = (
    "OUTPUT_DIR",
    "MODEL.WEIGHTS",
    "TEACHER.MODELS",
    "MODEL.DEVICE",
    *DATA_KEYS,
    "DATASETS.CLASS_MAP",
    "DATALOADER.NUM_WORKERS",
    "DATALOADER.CACHE_MB",
    "SOLVER.CHECKPOINT_PERIOD",
    "SOLVER.PRECISION",
    "SOLVER.CAPTURE",
    "TEST.",
)
_CHANGED_INPUTS = {
    "RUN.INPUT_DIGEST": "the training data or the starting weights have changed",
    "RUN.IMAGE_DIGEST": "the training images have changed",
}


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
        latest = _latest_checkpoint(self.path)
        if latest is None and not (self.path / TEACHER_LABELS).exists():
            return None
        if changes := self._changes_since(saved, (*FREE_KEYS, *unused_keys)):
            raise UserError(
                f"Cannot resume the run in {self.path}, because this one differs: "
                f"{some_of(changes)}. Repeat its settings, or choose another folder."
            )
        return read_checkpoint(latest) if latest else None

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
        """A finished run that is resumed keeps its threshold, and a model that is imported too."""
        path, cfg = trained_model(self.path), self.cfg
        imported = cfg.MODEL.FROM_SOURCE_MODEL and not cfg.SOLVER.MAX_ITER
        same = path if path.exists() else imported and cfg.MODEL.WEIGHTS
        threshold = read_checkpoint(same).threshold if same else DEFAULT_THRESHOLD
        save_checkpoint(path, cfg, detector, threshold=threshold)
        write_text(self.path / _TAG, path.name)

    def _changes_since(self, saved: dict[str, Any], free: tuple[str, ...]) -> list[str]:
        changes = []
        for key, value in flatten(self.cfg).items():
            if key in saved and not key.startswith(free) and as_lists(value) != saved[key]:
                changes.append(_CHANGED_INPUTS.get(key, f"{key} was {saved[key]}, is {value}"))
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


def trained_model(folder: Path) -> Path:
    """Where a run's own result is, once it has one. :data:`FINAL_MODEL` may be a baseline."""
    if not ((folder / _TAG).exists() and (folder / _TAG).read_text().strip() == REJECTED_MODEL):
        return folder / FINAL_MODEL
    if not (folder / REJECTED_MODEL).exists():
        raise UserError(
            f"The model that the run in {folder} trained was {REJECTED_MODEL}, which is gone. Put "
            "it back, or choose another folder."
        )
    return folder / REJECTED_MODEL


def hand_over(folder: Path, adapted: Path, instead: Path | None = None) -> None:
    """
    Make `adapted` the model to deploy, or reject it for the one `instead`. Wherever this is
    interrupted, :func:`trained_model` finds the adapted one.
    """
    own = folder / (REJECTED_MODEL if instead else FINAL_MODEL)
    _copy(adapted, own)
    if is_run(folder):
        write_text(folder / _TAG, own.name)
    if instead:
        _copy(instead, folder / FINAL_MODEL)
    else:
        (folder / REJECTED_MODEL).unlink(missing_ok=True)


def weights_of_run(folder: Path) -> Path:
    if (latest := _latest_checkpoint(folder)) is None:
        raise UserError(f"The run in {folder} has saved no model yet. Give MODEL.WEIGHTS.")
    return latest


def input_digest(weights: Sequence[str], training_sets: Mapping[Domain, Sequence[Dataset]]) -> str:
    """A hash of these files' weights, the training labels, and the shots' image files."""
    digest = hashlib.sha256()
    for file in filter(None, weights):
        for tensor in read_checkpoint(file).state.values():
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
                if domain == Domain.TARGET:  # as the first runs, which have no image digest, did
                    digest.update(Path(file).read_bytes())
    return f"sha256:{digest.hexdigest()}"


def image_digest(training_sets: Mapping[Domain, Sequence[Dataset]]) -> str:
    """A hash of the content of all training images."""
    records = (record for sets in training_sets.values() for d in sets for record in d.records)
    digests = "".join(file_digest(record["file_name"]) for record in records)
    return f"sha256:{hashlib.sha256(digests.encode()).hexdigest()}"


def file_digest(path: str | Path) -> str:
    """The stages of a command read an unchanged file only once."""
    status = os.stat(path)
    return _file_digest(os.path.abspath(path), status.st_ino, status.st_size, status.st_ctime_ns)


@cache
def _file_digest(path: str, *_: int) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _copy(file: Path, destination: Path) -> None:
    if file != destination:
        with atomic_write(destination) as copy:
            copy.write(file.read_bytes())


def _latest_checkpoint(folder: Path) -> Path | None:
    if (final := trained_model(folder)).exists():
        return final
    return folder / (folder / _TAG).read_text().strip() if (folder / _TAG).exists() else None
