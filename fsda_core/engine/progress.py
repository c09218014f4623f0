import time
from datetime import timedelta

from detectron2.engine import HookBase

from ..log import logger
from .scalars import READ_PERIOD

_FIRST_REPORT = 3  # steps; early, so that the user learns at once how long it will take
_SECONDS_BETWEEN_REPORTS = 20


class Progress(HookBase):
    """Times each step, and logs the losses and the time left."""

    def __init__(self, later_steps: int = 0) -> None:
        """`later_steps`: how many steps the same command will take after this run."""
        self.later_steps = later_steps
        self._last_report = self._step_start = time.perf_counter()

    def before_step(self) -> None:
        self._step_start = time.perf_counter()

    def after_step(self) -> None:
        now, trainer = time.perf_counter(), self.trainer
        trainer.storage.put_scalar("time", now - self._step_start)
        done, left = trainer.iter + 1, trainer.max_iter - trainer.iter - 1
        overdue = now - self._last_report > _SECONDS_BETWEEN_REPORTS
        if not (overdue or left == 0 or done - trainer.start_iter == _FIRST_REPORT):
            return
        self._last_report = now
        histories = trainer.storage.histories()
        seconds = histories["time"].median(50)
        parts = [f"step {done}/{trainer.max_iter}"]
        # Those of the last few steps: on a GPU they are read late.
        latest = trainer.storage.latest()
        current = (key for key, (_, step) in latest.items() if step > trainer.iter - READ_PERIOD)
        parts += [f"{k} {histories[k].median(20):.4f}" for k in current if k.startswith("loss")]
        parts += [f"{seconds:.2f} s/step", f"{_duration(left * seconds)} left"]
        if self.later_steps:
            parts.append(f"({_duration((left + self.later_steps) * seconds)} with later stages)")
        logger.info("  ".join(parts))


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
