import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch

from ..ops.native import is_native

_LEAST_BURST_SECONDS = 0.02


class Timing(NamedTuple):
    seconds: float  # the median
    spread: float  # the interquartile range, as a share of that

    @classmethod
    def of(cls, samples: list[float]) -> "Timing":
        low, median, high = np.percentile(samples, [25, 50, 75]).tolist()
        return cls(median, (high - low) / median)

    def __str__(self) -> str:
        milliseconds = 1000 * self.seconds
        return f"{milliseconds:.{3 if milliseconds < 1 else 1}f} ±{self.spread / 2:.0%}"


def seconds_of(call: Callable[[], object]) -> float:
    """With the work that it queues on a GPU."""
    _wait_for_gpu()
    start = time.perf_counter()
    call()
    _wait_for_gpu()
    return time.perf_counter() - start


def take_turns(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, Timing]:
    """Time warm calls by turns, so that a change in the machine's load reaches all alike."""

    def burst(call: Callable[[], object], count: int) -> float:
        def repeat() -> None:
            for _ in range(count):
                call()

        return seconds_of(repeat) / count

    counts = {name: 1 + int(_LEAST_BURST_SECONDS / seconds_of(c)) for name, c in calls.items()}
    turns = [[burst(call, counts[name]) for name, call in calls.items()] for _ in range(rounds)]
    return {name: Timing.of([turn[index] for turn in turns]) for index, name in enumerate(calls)}


def describe_machine(device: torch.device) -> str:
    cpu = f"{torch.get_num_threads()} threads with {torch.backends.cpu.get_cpu_capability()}"
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else cpu
    ops = "native" if is_native(device) else "reference"
    return f"{name}, torch {torch.__version__}, {ops} ops"


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
