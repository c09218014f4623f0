"""`fsda benchmark ops`"""

import multiprocessing
import resource
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate

from ..errors import UserError
from ..log import logger
from ..ops import mmd
from .cases import OURS, WIDTH, Case, Cases, Results
from .timing import describe_machine, seconds_of, take_turns

SCALES = (0.1, 1, 10, 100)
_TOLERANCE = 1e-3
_SECONDS_A_CASE = 8


def benchmark_ops(
    device: torch.device, scales: Sequence[float] = SCALES, compiled: bool = True
) -> dict[str, Any]:
    """
    Check that each op agrees with its peers, then time them all. Pooling and MMD include the
    backward pass.

    Args:
        scales: multiples of the sizes in a batch of crowded images. From 100, the cases that are
            unlike training's run too.
        compiled: whether the plain-torch peers also run under `torch.compile`.
    """
    if not all(0.05 <= scale <= 100 for scale in scales):
        raise UserError("Each scale must be from 0.05 to 100.")
    cases = Cases(device, compiled)
    groups = [cases.at_scale(scale) for scale in scales]
    groups += [cases.unlike_training()] if max(scales) >= 100 else []
    machine = describe_machine(device)
    logger.info(f"{machine}. Milliseconds, with half the interquartile range:")
    rows = [_race(case) for case in chain(*groups)]
    points = round(200 * max(scales))
    # A new process, where no freed memory lies ready.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        megabytes = pool.submit(mmd_megabytes, points, device).result()

    headers = ["op", "size", "fsda (ms)", "fastest peer", "its time (ms)", "speed-up"]
    table = tabulate([_summary(row) for row in rows], headers, "github", disable_numparse=True)
    logger.info(f"\n{table}\n\nMMD on {points} + {points} points adds {megabytes:.0f} MB.")
    return {"machine": machine, "cases": rows, "mmd_memory": {"points": points, "MB": megabytes}}


def mmd_megabytes(points: int, device: torch.device) -> float:
    """What its forward and backward passes add to the peak of the process's or the GPU's memory."""

    def peak() -> int:
        if device.type == "cuda":
            return torch.cuda.max_memory_allocated(device)
        if sys.platform == "linux":  # where getrusage starts from the parent's peak
            return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    mmd(*torch.randn(2, 8, WIDTH, device=device, requires_grad=True)).backward()
    x, y = (torch.randn(points, WIDTH, device=device, requires_grad=True) for _ in range(2))
    before = peak()
    mmd(x, y).backward()
    return (peak() - before) / 1e6


def _race(case: Case) -> dict[str, Any]:
    results: dict[str, Results] = {}
    first_calls = {}
    for name, call in case.calls.items():
        first_calls[name] = seconds_of(lambda: results.update({name: call()}))  # noqa: B023
        for ours, theirs in zip(results[OURS], results[name], strict=True):
            gap = ((ours - theirs.to(ours)).norm() / ours.norm()).item()
            if not gap < _TOLERANCE:
                raise AssertionError(f"{case.op}, {case.size}: {name} differs by {gap:.1e}")
    results.clear()
    round_seconds = sum(seconds_of(call) for call in case.calls.values())
    timings = take_turns(case.calls, rounds=min(max(int(_SECONDS_A_CASE / round_seconds), 3), 21))
    logger.info(f"\n{case.op}: {case.size}")
    for name, timing in timings.items():
        compiling = f"  (first call {first_calls[name]:.0f} s)" if "compiled" in name else ""
        logger.info(f"  {name:18}{timing}{compiling}")
    for name in case.too_large:
        logger.info(f"  {name:18}out of memory: it would need over 8 GB")
    return {
        "op": case.op,
        "size": case.size,
        "seconds": {name: timing.seconds for name, timing in timings.items()},
        "spread": {name: timing.spread for name, timing in timings.items()},
        "first_call_seconds": first_calls,
        "out_of_memory": case.too_large,
    }


def _summary(row: dict[str, Any]) -> list[str]:
    times = {name: 1000 * seconds for name, seconds in row["seconds"].items()}
    ours = times.pop(OURS)
    if not times:
        return [row["op"], row["size"], _figure(ours), "out of memory", "", ""]
    peer = min(times, key=times.__getitem__)
    versus = [peer, _figure(times[peer]), f"{times[peer] / ours:.1f}"]
    return [row["op"], row["size"], _figure(ours), *versus]


def _figure(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"
