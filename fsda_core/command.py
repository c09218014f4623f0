"""What every command does around its work. Imports nothing heavy, so that `--help` is quick."""

import atexit
import ctypes
import errno
import gc
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from .errors import UserError
from .log import log_to_console
from .stopping import Stopped, handling_signals, stop_now

_NO_DETECTRON2 = (
    "Detectron2 is not installed, and it is not on PyPI. Run `make env` in the fsda checkout, "
    "or `micromamba install -c conda-forge detectron2` in this environment."
)


def keep_freed_memory() -> None:
    """
    glibc hands every large tensor back to the system, which then maps and clears its pages anew in
    every step. This holds for the whole process, so only commands ask for it.
    """
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max, m_arena_max = -1, -4, -8
        ctypes.CDLL(None).mallopt(m_trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(m_mmap_max, 0)
        ctypes.CDLL(None).mallopt(m_arena_max, 1)  # a thread's own arena would not obey those


def _import_libraries() -> None:
    """
    They make a million lasting objects, which Python would search for garbage again and again,
    and once more on exit. That is about a fifth of a short command's time.
    """
    if "torch" not in sys.modules:
        gc.disable()
        import_module("detectron2.data")
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)


@contextmanager
def command() -> Iterator[None]:
    """Log to the console, and end a user's mistake with its message and a non-zero status."""
    keep_freed_memory()
    threading.excepthook = _report_thread_error
    try:
        with log_to_console(), handling_signals(stop_now):
            _import_libraries()
            yield
    except (UserError, OSError) as error:
        if _is_full_disk(error):
            sys.exit(
                f"error: {error}\nThe disk is full. What was saved before is whole: free some "
                "space, then repeat the command, with --resume if it trains."
            )
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] != "detectron2":
            raise
        sys.exit(f"error: {_NO_DETECTRON2}")
    except Stopped as stop:
        print(f"\n{stop}" if str(stop) else "", file=sys.stderr)
        sys.exit(stop.status)


def _is_full_disk(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _report_thread_error(failure: threading.ExceptHookArgs) -> None:
    # TensorBoard writes in a thread. The main one meets a full disk too, and explains it.
    if not _is_full_disk(failure.exc_value):
        threading.__excepthook__(failure)
