"""Writing files so that a kill never leaves half of one, and never over a user's work."""

import io
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from .errors import UserError, some_of

_LOCK_FILE = ".lock"


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole and on disk."""
    # Through memory, since torch and Pillow turn a full disk into errors of their own.
    yield (content := io.BytesIO())
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Any, indent: int | None = None) -> None:
    write_text(path, json.dumps(content, indent=indent) + "\n")


def require_new(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise UserError(f"{path} exists. Remove it or choose another name.")


def require_unused(folder: Path, outputs: Iterable[str], remedy: str) -> None:
    """Refuse a folder that already holds a file matching one of the glob patterns `outputs`."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, not a folder. Choose another output folder.")
    paths = (path for pattern in outputs for path in folder.glob(pattern))
    # A kill can leave a folder with nothing in it but a lock or half a file.
    if found := sorted(path.name for path in paths if not path.is_dir() or any(path.glob("[!.]*"))):
        raise UserError(f"{folder} already holds {some_of(found)}. {remedy}")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes out of an output folder. The system frees the lock if this one dies."""
    require_unused(folder, (), "")
    created = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        refusal = f"Another run is using {folder}. Wait for it, or choose another."
        with _holding(folder.resolve() / _LOCK_FILE, refusal):
            yield
    finally:
        if created:
            with suppress(OSError):
                folder.rmdir()  # only if the run was refused, and left it empty


@contextmanager
def locked_file(path: Path) -> Iterator[None]:
    """The same for one file, under any of its names."""
    refusal = f"Another command is using {path}. Finish that one first, or choose another file."
    with _holding((real := path.resolve()).with_name(f".{real.name}{_LOCK_FILE}"), refusal):
        yield


@contextmanager
def _holding(lock_file: Path, refusal: str) -> Iterator[None]:
    lock = FileLock(lock_file, timeout=1, is_singleton=True)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(refusal) from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):
                lock_file.unlink()
        lock.release()
