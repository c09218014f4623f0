#!/usr/bin/env python
"""Write a detector as an ONNX file that takes an image and gives the boxes of `fsda predict`."""

from collections.abc import Sequence

from fsda_tools.arguments import Parser, add_prediction_flags

from fsda_core.command import command


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser(prog="fsda export", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="an fsda, YOLOv5, SSD or RetinaNet file")
    parser.add_argument("out", metavar="OUT.onnx", help="a new file")
    add_prediction_flags(parser)
    args = parser.parse_args(argv)
    with command():
        from fsda_core.export import export_onnx

        export_onnx(**vars(args))


if __name__ == "__main__":
    main()
