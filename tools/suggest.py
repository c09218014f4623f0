#!/usr/bin/env python
"""Pick the target images most worth labelling, and write them with the detector's boxes."""

from collections.abc import Sequence

from fsda_tools.arguments import Parser

from fsda_core.command import command


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser(prog="fsda suggest", description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="the source detector")
    add("images", metavar="IMAGES", help="a folder of target images, or DATA")
    add("-n", dest="count", type=int, default=8, metavar="N", help="how many (default: 8)")
    add("--out", required=True, metavar="DIR", help="the folder to write into")
    add("overrides", nargs="*", metavar="KEY VALUE", help="config keys, such as INPUT.PIXELS'")
    args = parser.parse_intermixed_args(argv)
    with command():
        from fsda_core.suggestion import suggest

        suggest(**vars(args))


if __name__ == "__main__":
    main()
