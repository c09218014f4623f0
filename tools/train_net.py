#!/usr/bin/env python
"""Train or evaluate one config. The same as `fsda train`."""

from argparse import REMAINDER, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fsda_tools.arguments import Parser, add_launch_flags, pop_launch_flags

from fsda_core.command import command

if TYPE_CHECKING:
    from fsda_core.engine import Trainer

EXAMPLES = """
examples:
  fsda train --config-file projects/AsyFOD/configs/source-only.yaml \\
      DATASETS.TRAIN source.json OUTPUT_DIR output/source
  fsda train --eval-only MODEL.WEIGHTS output/source/model_final.pth DATASETS.TEST test.json
"""


def main(argv: Sequence[str] | None = None) -> None:
    # The flags of Detectron2's `default_argument_parser`.
    parser = Parser("fsda train", epilog=EXAMPLES, formatter_class=RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--config-file", default="", metavar="FILE", help="config keys, as YAML")
    add("--resume", action="store_true", help="continue the run in OUTPUT_DIR, if there is one")
    add("--eval-only", action="store_true", help="score MODEL.WEIGHTS on DATASETS.TEST")
    add_launch_flags(parser)
    add("opts", nargs=REMAINDER, metavar="KEY VALUE", help="config keys, after all flags")
    args = parser.parse_args(argv)
    if not (args.eval_only or args.config_file):
        parser.error("training needs --config-file")
    layout = pop_launch_flags(vars(args))
    with command():
        from fsda_core.engine import launch

        launch(partial(evaluate if args.eval_only else train, args), *layout)


def trainer_type(args: Namespace) -> "type[Trainer]":
    """That of the project whose keys the config has. Each also trains a plain detector."""
    from asyfod import AsyFODTrainer
    from fsda_core.config import read_file
    from sffsda import SFFSDATrainer

    keys = [*(read_file(args.config_file) if args.config_file else ()), *args.opts[::2]]
    return SFFSDATrainer if any(key.startswith("SFFSDA.") for key in keys) else AsyFODTrainer


def train(args: Namespace) -> None:
    trainer = trainer_type(args)
    trainer(trainer.load_config(args.config_file, args.opts), args.resume).run()


def evaluate(args: Namespace) -> None:
    from fsda_core.engine import evaluate_checkpoint
    from fsda_core.engine.run_folder import is_run, weights_of_run

    config_file, overrides = Path(args.config_file), list(args.opts)
    of_a_run = config_file.name == "config.yaml" and is_run(config_file.parent)
    defaults = ["OUTPUT_DIR", config_file.parent] if of_a_run else []  # it may have been moved
    # A run's config.yaml names the weights that it started from, which nobody means to score.
    if (of_a_run or args.resume) and "MODEL.WEIGHTS" not in overrides:
        folder = config_file.parent
        if not of_a_run:
            folder = Path(trainer_type(args).load_config(args.config_file, overrides).OUTPUT_DIR)
        defaults += ["MODEL.WEIGHTS", weights_of_run(folder)]
    evaluate_checkpoint(trainer_type(args).load_config(args.config_file, [*defaults, *overrides]))


if __name__ == "__main__":
    main()
