#!/usr/bin/env python
"""Draw streets, and adapt a detector of clear ones to fog from eight images."""

from importlib import import_module
from pathlib import Path

from fsda_tools.arguments import Parser

from fsda_core.command import command


def main() -> None:
    parser = Parser(description=__doc__)
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--factory", action="store_true", help="with SF-FSDA instead of AsyFOD")
    kind(
        "--wide", choices=["jpeg", "tiff"], help="small objects in large frames; TIFFs have 12 bits"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    args = parser.parse_args()
    with command():
        demo = import_module("sffsda.demo" if args.factory else "asyfod.demo")
        if args.wide:
            demo.run_wide_demo(args.out, twelve_bits=args.wide == "tiff")
        else:
            demo.run_demo(args.out)


if __name__ == "__main__":
    main()
