"""SIGTERM and Ctrl-C. Training finishes its step and saves; anything else stops at once."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(KeyboardInterrupt):
    def __init__(self, signal_number: int, message: str = "Interrupted.") -> None:
        super().__init__(message)
        self.status = 128 + signal_number


def stop_now(signal_number: int, _: object = None) -> None:
    raise Stopped(signal_number)


@contextmanager
def handling_signals(handler: Callable[[int, Any], None]) -> Iterator[None]:
    in_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in SIGNALS if in_main}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


class StopRequest:
    """While :meth:`deferred`, a signal is only noted. A second Ctrl-C does not wait."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._ctrl_c_seen = False

    @contextmanager
    def deferred(self) -> Iterator[None]:
        with handling_signals(self._note):
            yield
        self.honour()

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For long work within :meth:`deferred` that has nothing to save."""
        with handling_signals(stop_now):
            self.honour()
            yield

    def honour(self, saved_steps: int | None = None) -> None:
        """Stop, if that was asked for."""
        if self.signal_number and saved_steps is None:
            stop_now(self.signal_number)
        if self.signal_number:
            message = f"Stopped and saved after step {saved_steps}. Pass --resume to continue."
            raise Stopped(self.signal_number, message)

    def _note(self, signal_number: int, _: object) -> None:
        if signal_number == signal.SIGINT and self._ctrl_c_seen:
            stop_now(signal_number)
        self._ctrl_c_seen |= signal_number == signal.SIGINT
        self.signal_number = signal_number
