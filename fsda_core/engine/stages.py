"""The one way to chain stages: each has a folder, and is not repeated with the same inputs."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..checkpoint import read_checkpoint
from ..config import flatten
from ..config.checks import DATA_KEYS
from ..data import Dataset
from ..data.class_map import ClassMap
from ..errors import UserError, require_format, some_of
from ..evaluation import Scores, evaluate, results_file
from ..evaluation.evaluate import DETECTIONS
from ..files import require_unused, write_json
from ..log import logger
from . import run_folder
from .run_data import RunData
from .trainer import Trainer

FORMAT_VERSION = 1
STAMP = "stage.json"
SUPERSEDED = "superseded"
# What decides a detector's boxes, besides its file.
DETECTION_KEYS = (
    "MODEL.",
    "TEST.",
    "INPUT.FORMAT",
    "INPUT.MIN_SIZE_TEST",
    "INPUT.MAX_SIZE_TEST",
    "INPUT.PIXELS.",
    "INPUT.TILES.",
)
_PATH_KEYS = (*DATA_KEYS, "DATASETS.CLASS_MAP", "MODEL.WEIGHTS", "TEACHER.MODELS", "OUTPUT_DIR")
_SCORES = "scores.json"


@dataclass(frozen=True)
class Trained:
    """A detector and, if there is a test set, its scores and its file of COCO results."""

    model: Path
    scores: Scores | None = None
    detections: Path | None = None


class Stages:
    """
    Each stage has a folder under `root`. When its inputs change, nothing is deleted: the folder
    moves to `superseded/`, and comes back if those inputs do.
    """

    def __init__(self, root: Path) -> None:
        self.root = root

    def run(
        self, name: str, inputs: Mapping[str, Any], output: str, work: Callable[[Path], object]
    ) -> Path:
        """
        Return the file `output` in the stage's folder, calling `work(folder)` unless it is done.
        That may find what an interrupted call with the same inputs left.
        """
        folder, inputs = self.root / name, json.loads(json.dumps(inputs))
        stamp = _read_stamp(folder)
        # A key that the stamp lacks is a later release's, and no reason to repeat the work.
        changed = [k for k, v in inputs.items() if stamp and stamp["inputs"].get(k, v) != v]
        if stamp and changed:
            shelf = self._shelf(name, stamp["inputs"])
            shelf.parent.mkdir(exist_ok=True)
            while shelf.exists():
                shelf = shelf.with_name(f"{shelf.name}+")
            folder.rename(shelf)
            logger.info(f"{name}: {some_of(changed)} changed. The old result is in {shelf}.")
        if not folder.exists() and self._shelf(name, inputs).exists():
            folder.parent.mkdir(exist_ok=True)
            self._shelf(name, inputs).rename(folder)

        if (stamp := _read_stamp(folder)) and stamp["done"] and (folder / output).exists():
            logger.info(f"{name}: already done.")
            return folder / output
        if not stamp:
            require_unused(
                folder, ["[!.]*"], "It is not a stage of this run: choose another --out."
            )
        logger.info(f"\n{name}")
        stamp = {"format_version": FORMAT_VERSION, "inputs": inputs, "done": False}
        write_json(folder / STAMP, stamp, indent=2)
        work(folder)
        write_json(folder / STAMP, stamp | {"done": True}, indent=2)
        return folder / output

    def train(
        self, name: str, trainer: type[Trainer], cfg: CfgNode, data: RunData, later_steps: int = 0
    ) -> Trained:
        """
        A stage that is one run of a trainer. A run folder is its own record, and may be the one
        that the user deploys from, so other inputs are refused and it stays where it is.
        """
        cfg, folder = cfg.clone(), self.root / name
        cfg.OUTPUT_DIR = str(folder)
        scores = next(iter(trainer(cfg, True, data).run(later_steps).values()), None)
        detections = results_file(folder / "inference", data.tests[0]) if scores else None
        return Trained(run_folder.trained_model(folder), scores, detections)

    def score(self, name: str, model: Path, test: Dataset, cfg: CfgNode) -> Trained:
        ids = hashlib.sha256(repr([record["image_id"] for record in test.records]).encode())
        inputs = {"model": model_digest(model, cfg), "test set": test.digest()}
        inputs |= {"ids": ids.hexdigest(), **settings(cfg, *DETECTION_KEYS)}

        def work(folder: Path) -> None:
            (scores,) = evaluate(cfg, read_checkpoint(model).build(cfg), [test], folder).values()
            write_json(folder / _SCORES, scores, indent=2)

        file = self.run(f"scores/{name}", inputs, _SCORES, work)
        detections = next(file.parent.glob(f"*/{DETECTIONS}"))
        return Trained(model, json.loads(file.read_bytes()), detections)

    def latest_superseded(self, name: str, inputs: Mapping[str, Any], output: str) -> Path | None:
        """The newest of a stage's earlier outputs that had these among its inputs."""
        files = [
            file
            for file in (self.root / SUPERSEDED).glob(f"{name}-*/{output}")
            if (stamp := _read_stamp(file.parent)) and inputs.items() <= stamp["inputs"].items()
        ]
        return max(files, key=lambda file: file.stat().st_mtime, default=None)

    def _shelf(self, name: str, inputs: Mapping[str, Any]) -> Path:
        return self.root / SUPERSEDED / _name_by_inputs(name, inputs)


class SharedStages(Stages):
    """For many runs in one folder: a stage has a folder for each of its sets of inputs."""

    def run(
        self, name: str, inputs: Mapping[str, Any], output: str, work: Callable[[Path], object]
    ) -> Path:
        return super().run(_name_by_inputs(name, inputs), inputs, output, work)

    def train(
        self, name: str, trainer: type[Trainer], cfg: CfgNode, data: RunData, later_steps: int = 0
    ) -> Trained:
        """A run that has its scores on this test set is not even opened."""
        unread = (*_PATH_KEYS, *trainer.FREE_KEYS)
        unread += () if "target" in cfg.DATALOADER.DOMAINS else trainer.TARGET_KEYS
        unread += () if data.unlabelled else ("TEACHER.",)
        inputs = {key: value for key, value in flatten(cfg).items() if not key.startswith(unread)}
        inputs["sets"] = [own.digest() for own in (*data.source, *data.shots, *data.unlabelled)]
        inputs["start"] = run_folder.input_digest([cfg.MODEL.WEIGHTS, *cfg.TEACHER.MODELS], {})
        inputs["class map"] = ClassMap.read(cfg.DATASETS.CLASS_MAP).targets
        name = _name_by_inputs("-".join(cfg.DATALOADER.DOMAINS), inputs)

        def work(folder: Path) -> None:
            trained = Stages.train(self, name, trainer, cfg, data, later_steps)
            write_json(folder / _SCORES, trained.scores, indent=2)

        tests = {"test sets": [test.digest() for test in data.tests]}
        file = SharedStages(self.root / name).run("scores", tests, _SCORES, work)
        return Trained(self.root / name / run_folder.FINAL_MODEL, json.loads(file.read_bytes()))


def settings(cfg: CfgNode, *prefixes: str) -> dict[str, Any]:
    """A stage's inputs: the seed and the keys that begin so, except those that change no result."""
    unread = ("CHECKPOINT_PERIOD", "PORT", "BACKGROUNDS", *run_folder.FREE_KEYS)
    return {
        key: value
        for key, value in flatten(cfg).items()
        if key.startswith(("SEED", *prefixes)) and not key.endswith(unread)
    }


def model_digest(model: str | Path, cfg: CfgNode) -> str:
    """A stage's input: the file's hash, and the new names if `cfg`'s class map gives it any."""
    checkpoint = read_checkpoint(model)
    names = checkpoint.classes(cfg)
    renamed = "" if names == checkpoint.own_classes(cfg) else f" {names}"
    return run_folder.file_digest(checkpoint.path) + renamed


def _name_by_inputs(name: str, inputs: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
    return f"{name.replace('/', '-')}-{digest[:12]}"


def _read_stamp(folder: Path) -> dict[str, Any] | None:
    if not (path := folder / STAMP).exists():
        return None
    try:
        stamp = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged. Move {folder} away to repeat that stage.") from error
    require_format(stamp, FORMAT_VERSION, path, "a stage's record", key="inputs")
    return stamp
