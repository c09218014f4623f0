#!/usr/bin/env python
"""Draw street scenes, and adapt a detector of clear ones to fog from eight images."""

import argparse
from importlib import import_module
from pathlib import Path

from fsda_core.command import command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--factory", action="store_true", help="with SF-FSDA instead of AsyFOD")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    args = parser.parse_args()
    with command():
        import_module("sffsda.demo" if args.factory else "asyfod.demo").run_demo(args.out)


if __name__ == "__main__":
    main()
