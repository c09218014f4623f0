"""Move an object detector to a new domain from a handful of images."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module, metadata

# Each command's script and summary.
COMMANDS = {
    "adapt": ("adapt", "train a source detector and adapt it to a few target images"),
    "benchmark": ("benchmark", "compare the methods' accuracy on your data, or measure speed"),
    "data": ("data", "check labels of any format, convert them, or draw shots"),
    "export": ("export", "write a detector as an ONNX file"),
    "factory": ("factory", "adapt a detector without its source data, through a generator"),
    "predict": ("predict", "detect objects in images, and draw them"),
    "suggest": ("suggest", "pick the target images most worth labelling"),
    "train": ("train_net", "train or evaluate one config, with Detectron2's flags"),
}


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="fsda", description=__doc__)
    parser.add_argument("--version", action="version", version=metadata.version("fsda"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    script, _ = COMMANDS[parser.parse_args(argv[:1]).command]
    import_module(f"fsda_tools.{script}").main(argv[1:])
