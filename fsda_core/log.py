"""The one logger that the core and the projects write to."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

logger = logging.getLogger("fsda")
logger.setLevel(logging.INFO)


class _ConsoleFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


class _FileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk ends the run at its next checkpoint, with a better message than this."""


@contextmanager
def _handled_by(handler: logging.Handler, source: logging.Logger = logger) -> Iterator[None]:
    source.addHandler(handler)
    try:
        yield
    finally:
        source.removeHandler(handler)
        handler.close()


@contextmanager
def log_to_console() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # class and file names may be any text
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(_ConsoleFormatter())
    # Left without a handler, Detectron2's loop prints a traceback for any error that ends it, timm
    # warns that a backbone has no use for its classifier's weights, and open_clip installs one that
    # repeats all our lines.
    with _handled_by(handler), _handled_by(logging.NullHandler(), logging.getLogger()):
        yield


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    handler = _FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("[%(asctime)s] %(levelname)s: %(message)s"))
    with _handled_by(handler):
        yield
