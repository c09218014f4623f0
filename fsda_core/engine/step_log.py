"""What becomes of a step's scalars. Reading one waits for the GPU, so they are read together."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
from detectron2.utils import comm
from detectron2.utils.events import EventStorage, EventWriter, JSONWriter, TensorboardXWriter
from torch import Tensor

from ..log import logger
from .run_folder import rewind_metrics

# The tensors are on one device. The log shows those whose names begin with "loss".
Scalars = Mapping[str, Tensor | float]

_PERIOD = 20  # steps between readings on a GPU, and between the lines of metrics.json
_FIRST_REPORT = 3  # steps; early, so that the user learns at once how long it will take
_SECONDS_BETWEEN_REPORTS = 20


class NotFiniteError(ArithmeticError):
    def __init__(self, name: str, step: int) -> None:
        """`step` counts from 0."""
        super().__init__(f"{name} is not finite at step {step + 1}")
        self.step = step


class StepLog:
    """Checks and times the steps from `start` to `end`, and reports them with the time left."""

    def __init__(self, start: int, end: int, later_steps: int) -> None:
        self.start, self.end, self.later_steps = start, end, later_steps
        self._storage, self._done = EventStorage(start), start
        self._writers: list[EventWriter] = []
        self._unread: list[tuple[int, dict[str, float], list[str], Tensor]] = []
        self._last_report = self._last_reading = time.perf_counter()

    @contextmanager
    def writing(self, folder: Path | None, tensorboard: bool) -> Iterator[None]:
        if folder and comm.is_main_process():
            rewind_metrics(folder, self.start)
            self._writers.append(JSONWriter(str(folder / "metrics.json"), _PERIOD))
            self._writers += [TensorboardXWriter(str(folder), _PERIOD)] if tensorboard else []
        self._last_reading = time.perf_counter()
        with self._storage:
            try:
                yield
            finally:
                for writer in self._writers:
                    writer.write()
                    writer.close()

    def add(self, step: int, scalars: Scalars) -> None:
        tensors = {k: v.detach().float() for k, v in scalars.items() if isinstance(v, Tensor)}
        numbers = {k: v for k, v in scalars.items() if not isinstance(v, Tensor)}
        # A copy, since a captured step writes to the same tensors again.
        values = torch.stack(list(tensors.values()))
        self._unread.append((step, numbers, list(tensors), values))
        self._done = done = step + 1
        if values.is_cpu or done % _PERIOD == 0 or done - self.start <= _FIRST_REPORT:
            self._read()

    def add_scores(self, scores: Mapping[str, float]) -> None:
        self._storage.put_scalars(**scores, smoothing_hint=False)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For work that needs every step so far to be finite, and does not count as their time."""
        self._read()
        yield
        self._last_reading = time.perf_counter()

    def write_when_due(self) -> None:
        """The last thing in each step."""
        if self._done % _PERIOD == 0:
            for writer in self._writers:
                writer.write()
        self._storage.iter = self._done

    def _read(self) -> None:
        unread, self._unread, storage = self._unread, [], self._storage
        if not unread:
            return
        values = iter(torch.cat([entry[-1] for entry in unread]).tolist())
        # Only now has a GPU done these steps, so their own times are not known.
        now = time.perf_counter()
        seconds, self._last_reading = (now - self._last_reading) / len(unread), now
        for step, numbers, names, _ in unread:
            storage.iter = step
            scalars = {name: next(values) for name in names} | numbers | {"time": seconds}
            for name, value in scalars.items():
                if not math.isfinite(value):
                    raise NotFiniteError(name, step)
                storage.put_scalar(name, value, smoothing_hint=name != "lr")
        overdue = now - self._last_report > _SECONDS_BETWEEN_REPORTS
        if overdue or self._done in (self.start + _FIRST_REPORT, self.end):
            self._last_report = now
            self._report()

    def _report(self) -> None:
        histories, left = self._storage.histories(), self.end - self._done
        seconds = histories["time"].median(50)
        parts = [f"step {self._done}/{self.end}"]
        for name, (_, step) in self._storage.latest().items():
            if name.startswith("loss") and step >= self._done - _PERIOD:
                parts.append(f"{name} {histories[name].median(_PERIOD):.4f}")
        parts += [f"{seconds:.3f} s/step", f"{_duration(left * seconds)} left"]
        if self.later_steps:
            parts.append(f"({_duration((left + self.later_steps) * seconds)} with later stages)")
        logger.info("  ".join(parts))


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
