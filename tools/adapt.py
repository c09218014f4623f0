#!/usr/bin/env python
"""Train a detector on a labelled source set, and adapt it to a few images of the target domain."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from fsda_tools.arguments import Parser, add_launch_flags, pop_launch_flags

from fsda_core.command import command


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="fsda adapt",
        description=__doc__,
        epilog="DATA is a label file or folder, or a name registered with Detectron2. To name the "
        "images' folder, write LABELS::images=DIR.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--source", required=True, metavar="DATA", help="the labelled source set")
    add("--shots", required=True, metavar="DATA", help="the target images, labelled or not")
    add("--test", metavar="DATA", help="other labelled target images, used only for scores")
    add("--unlabelled", metavar="IMAGES", help="more target images, which a teacher labels")
    add("--out", required=True, metavar="DIR", help="the folder for the model, scores and report")
    add(
        "--weights",
        metavar="START",
        help="where source training starts: dinov2-small (default, downloaded once), dinov2-base, "
        "a detector's file, or for a new YOLOv5 imagenet or scratch",
    )
    add("--source-model", metavar="FILE", help="a trained source detector: skips source training")
    add(
        "--method",
        default="asyfod",
        metavar="NAME",
        help="asyfod (default), asyfod-paper, acrofod, joint, finetune or source-only",
    )
    add(
        "--teacher",
        default="auto",
        metavar="auto|none",
        help="whether a DINOv2 detector is trained to help label the unlabelled images (default: "
        "auto, which does so unless the detector is one itself)",
    )
    add("--class-map", metavar="FILE", help="lines of `old: new`, or `old: null` to drop a class")
    add("--compare", action="store_true", help="also run the baselines")
    add(
        "--size",
        type=int,
        metavar="PX",
        help="long side (default: for DINOv2 by the boxes' sizes, else the checkpoint's or 640)",
    )
    add(
        "--source-steps",
        type=int,
        metavar="N",
        help="steps of source training (default: 400 for DINOv2, else 1000)",
    )
    add("--steps", type=int, metavar="N", help="steps of adaptation (default: 150)")
    add(
        "--folds",
        type=int,
        metavar="K",
        help="estimate the gain by cross-validation, which adapts K more times (default: 3 "
        "without --test; 0 skips it)",
    )
    add("--seed", type=int, metavar="S", help="(default: 0)")
    add("--resume", action="store_true", help="continue the run in DIR, if there is one")
    add_launch_flags(parser)
    add("overrides", nargs="*", metavar="KEY VALUE", help="config keys, for every stage")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    options = vars(build_parser().parse_intermixed_args(argv))
    layout = pop_launch_flags(options)
    with command():
        from fsda_core.engine import launch

        launch(partial(run, options, argv), *layout)


def run(options: dict[str, Any], argv: Sequence[str]) -> None:
    from asyfod import adapt
    from fsda_core.modeling.foreign_files import UnsupportedModelError

    try:
        adapt(**options)
    except UnsupportedModelError as error:
        checkpoints = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        checkpoints.add_argument("--weights", "--source-model")
        without_checkpoint = shlex.join(["fsda", "adapt", *checkpoints.parse_known_args(argv)[1]])
        raise UnsupportedModelError(error.path, error.kind, without_checkpoint) from error


if __name__ == "__main__":
    main()
