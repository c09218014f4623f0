"""The one training loop: of detectors, of the generator and of the label head."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from detectron2.utils import comm

from ..stopping import StopRequest
from .step_log import Scalars, StepLog


@dataclass(frozen=True)
class Loop:
    """
    Every process of a run makes the same calls, at the same steps. Detectron2's event storage is
    open during them.

    Attributes:
        step: takes the step's number, from 0, and its random generator, and returns named scalars.
            That generator and torch's depend only on the seed, the step and the process, so a
            resumed run needs no random state.
        save: takes the number of steps that are done. It is called every `save_period` steps, at
            the end and on a signal, and only if every scalar so far was finite.
        score: called every `score_period` steps, if that is not 0, and after the last save.
        folder: where `metrics.json` goes, and TensorBoard's events if those are wanted.
        later_steps: those that the command takes after this run, for the estimate of time left.
    """

    step: Callable[[int, np.random.Generator], Scalars]
    seed: int
    save: Callable[[int], object]
    save_period: int
    score: Callable[[], Mapping[str, float]] = dict
    score_period: int = 0
    folder: Path | None = None
    tensorboard: bool = False
    later_steps: int = 0

    def run(self, start: int, end: int) -> None:
        """
        Go on from `start` steps done to `end`. With none left, it only saves and scores.

        Raises:
            NotFiniteError: with the first step that returned such a scalar.
            Stopped: on a signal to any process, once all have saved the same step.
        """
        if start >= end:  # an earlier run may have ended between its files
            self.save(end)
            self.score()
            return
        stop = StopRequest()
        log = StepLog(start, end, self.later_steps)
        with stop.deferred(), log.writing(self.folder, self.tensorboard):
            for number in range(start, end):
                rng = np.random.default_rng([self.seed, number, comm.get_rank()])
                torch.manual_seed(rng.integers(2**63))
                log.add(number, self.step(number, rng))
                self._after_step(number + 1, end, log, stop)

    def _after_step(self, done: int, end: int, log: StepLog, stop: StopRequest) -> None:
        stopping = max(comm.all_gather(stop.signal_number))
        if stopping or done == end or done % self.save_period == 0:
            with log.paused():
                self.save(done)
        if stopping:
            stop.signal_number = stopping
            stop.honour(saved_steps=done)
        if done == end:
            with stop.at_once():  # everything is saved
                log.add_scores(self.score())
        elif self.score_period and done % self.score_period == 0:
            with log.paused():
                log.add_scores(self.score())
        log.write_when_due()
