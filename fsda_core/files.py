"""Writing files so that a kill never leaves half of one, and never over a user's work."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from .errors import UserError, some_of


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Any, indent: int | None = None) -> None:
    write_text(path, json.dumps(content, indent=indent) + "\n")


def require_unused(folder: Path, outputs: Iterable[str], remedy: str) -> None:
    """Refuse a folder that already holds a file matching one of the glob patterns `outputs`."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, not a folder. Choose another output folder.")
    if found := sorted(path.name for pattern in outputs for path in folder.glob(pattern)):
        raise UserError(f"{folder} already holds {some_of(found)}. {remedy}")
