"""The parser of every command, and flags that several have."""

from argparse import Action, ArgumentError, ArgumentParser, Namespace
from itertools import pairwise
from typing import Any

LAUNCH_FLAGS = ("num_gpus", "num_machines", "machine_rank", "dist_url")
_SET_KEYS = ("DATASETS.TRAIN", "DATASETS.SHOTS", "DATASETS.UNLABELLED", "DATASETS.TEST")


class Parser(ArgumentParser):
    """It refuses a flag that is given two values, of which argparse would keep the last."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register("action", None, _Once)


class _Once(Action):
    given: Any = None

    def __call__(self, parser: Any, namespace: Namespace, value: Any, flag: Any = None) -> None:
        if flag and self.given not in (None, value):
            raise ArgumentError(self, f"is given twice, as {self.given} and {value}. Give one.")
        # Later pairs override earlier ones, as in Detectron2. But who names two sets means both.
        for key in _SET_KEYS if isinstance(value, list) else ():
            if len({own for name, own in pairwise(value) if name == key}) > 1:
                parser.error(f"{key} is given twice. Give one list, as in \"['a', 'b']\".")
        self.given = value
        setattr(namespace, self.dest, value)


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
        help="the lowest score to report (default: the model's, or 0.25)",
    )
    add("--size", type=int, metavar="PX", help="the long side, or a tile's (default: the model's)")
