#!/usr/bin/env python
"""Detect objects, and write predictions.json (COCO results format) and drawn pictures."""

from collections.abc import Sequence

from fsda_tools.arguments import Parser, add_prediction_flags

from fsda_core.command import command


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser(prog="fsda predict", description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="an fsda, YOLOv5, SSD or Detectron2 checkpoint")
    add("images", metavar="INPUT", help="an image, a folder, a label file or a registered name")
    add("--out", required=True, metavar="DIR", help="the folder to write into")
    add_prediction_flags(parser)
    add("--for-scoring", action="store_true", help="give the detections that --eval-only scores")
    add("overrides", nargs="*", metavar="KEY VALUE", help="config keys, such as INPUT.PIXELS'")
    args = parser.parse_intermixed_args(argv)
    with command():
        from fsda_core.engine import predict

        predict(**vars(args))


if __name__ == "__main__":
    main()
