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
