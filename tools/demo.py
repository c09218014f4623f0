#!/usr/bin/env python
"""Draw street scenes, train on clear ones, and adapt from eight foggy images."""

import argparse
from pathlib import Path

from fsda_core.command import command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("output/demo"), metavar="DIR")
    args = parser.parse_args()
    with command():
        from asyfod.demo import run_demo

        run_demo(args.out)


if __name__ == "__main__":
    main()
