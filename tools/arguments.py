"""Flags that several commands have."""

from argparse import ArgumentParser
from typing import Any

LAUNCH_FLAGS = ("num_gpus", "num_machines", "machine_rank", "dist_url")


def add_launch_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--num-gpus", type=int, default=1, metavar="N", help="processes on this machine")
    add("--num-machines", type=int, default=1, metavar="N", help="they must all see DIR")
    add("--machine-rank", type=int, default=0, metavar="R", help="this machine's, from 0")
    add("--dist-url", default="auto", metavar="URL", help="tcp://HOST:PORT of machine 0")


def pop_launch_flags(options: dict[str, Any]) -> list[Any]:
    """The arguments of `launch` after its first."""
    return [options.pop(name) for name in LAUNCH_FLAGS]


def add_prediction_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--threshold",
        type=float,
        metavar="T",
        help="the lowest score to report (default: the model's, or 0.25; use 0.001 to compute AP)",
    )
    add("--size", type=int, metavar="PX", help="long side to scale to (default: the model's)")
