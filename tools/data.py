#!/usr/bin/env python
"""Check a labelled set of any format, convert it to COCO, or draw shots from it."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fsda_tools.arguments import Parser

from fsda_core.command import command


def parse(argv: Sequence[str]) -> tuple[str, argparse.Namespace]:
    summaries = {
        "check": "print the counts by class and every problem; the status is 1 if one is an error",
        "convert": "write the labels as COCO JSON",
        "shots": "draw a few images that cover the classes, and write them and the rest as COCO",
    }
    parser = Parser(prog="fsda data", description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    for name, summary in summaries.items():
        actions.add_parser(name, help=summary, add_help=False)
    action = parser.parse_args(argv[:1]).action

    parser = Parser(f"fsda data {action}", description=summaries[action])
    add: Any = parser.add_argument
    add("data", metavar="DATA", help="a label file or folder, or a registered name")
    if action == "check":
        add("--json", action="store_true", help="print JSON")
        add("--sheet", type=Path, metavar="FILE", help="draw some images with their boxes")
        add("--as", dest="role", choices=["source", "shots", "test"], help="read it as that")
    elif action == "convert":
        add("out", metavar="OUT.json")
    else:
        add("-n", type=int, default=8, metavar="N", help="(default: 8)")
        add("--seed", type=int, default=0, metavar="S", help="(default: 0)")
        add("--out", required=True, metavar="OUT.json")
    add("--images", metavar="DIR", help="the images' folder, if it is not the customary one")
    add("--class-map", metavar="FILE", help="lines of `old: new`, or `old: null` to drop a class")
    add("overrides", nargs="*", metavar="KEY VALUE", help="keys of INPUT.PIXELS")
    return action, parser.parse_intermixed_args(argv[1:])


def main(argv: Sequence[str] | None = None) -> None:
    action, args = parse(sys.argv[1:] if argv is None else argv)
    with command():
        from fsda_core.config import complete_config, get_cfg, merge_overrides
        from fsda_core.data.commands import convert, draw_shots
        from fsda_core.data.request import with_images

        cfg, data = get_cfg(), with_images(args.data, args.images)
        merge_overrides(cfg, args.overrides)
        cfg.DATASETS.CLASS_MAP = args.class_map or cfg.DATASETS.CLASS_MAP
        complete_config(cfg)
        if action == "check":
            check(data, cfg, args)
        elif action == "convert":
            convert(data, args.out, cfg)
        else:
            draw_shots(data, args.out, args.n, args.seed, cfg)


def check(data: str, cfg: Any, args: argparse.Namespace) -> None:
    from fsda_core.data.commands import check_data
    from fsda_core.data.request import Role
    from fsda_core.files import require_new
    from fsda_core.report import contact_sheet, save_picture

    require_new(*filter(None, [args.sheet]))
    findings = check_data(data, cfg, Role(args.role or "any"))
    print(json.dumps(findings.summary(), indent=2) if args.json else findings)
    if args.sheet and findings.dataset.records:
        save_picture(contact_sheet(findings.dataset, side=400, columns=4, count=24), args.sheet)
    if findings.problems.errors:
        sys.exit(1)


if __name__ == "__main__":
    main()
