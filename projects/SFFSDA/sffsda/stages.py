"""Remembering which stages of a run are done, and with which inputs."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fsda_core.errors import UserError, require_format, some_of
from fsda_core.files import require_unused, write_json
from fsda_core.log import logger

FORMAT_VERSION = 1
STAMP = "stage.json"
SUPERSEDED = "superseded"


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


def _name_by_inputs(name: str, inputs: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
    return f"{name.replace('/', '-')}-{digest[:12]}"


def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _read_stamp(folder: Path) -> dict[str, Any] | None:
    if not (path := folder / STAMP).exists():
        return None
    try:
        stamp = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged. Move {folder} away to repeat that stage.") from error
    require_format(stamp, FORMAT_VERSION, path, "a stage's record", key="inputs")
    return stamp
