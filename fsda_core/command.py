"""What every command does around its work. Imports nothing heavy, so that `--help` is quick."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from .errors import UserError
from .log import log_to_console

_NO_DETECTRON2 = (
    "Detectron2 is not installed, and it is not on PyPI. Run `make env` in the fsda checkout, "
    "or `micromamba install -c conda-forge detectron2` in this environment."
)


@contextmanager
def command() -> Iterator[None]:
    """Log to the console, and end a user's mistake with its message and a non-zero status."""
    try:
        with log_to_console():
            yield
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        if error.name != "detectron2":
            raise
        sys.exit(f"error: {_NO_DETECTRON2}")
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        sys.exit(130)
