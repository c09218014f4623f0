#!/usr/bin/env python
"""Train or evaluate one config. The same as `fsda train`."""

from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from fsda_core.command import command

EXAMPLES = """
examples:
  fsda train --config-file projects/AsyFOD/configs/source-only.yaml \\
      DATASETS.TRAIN source.json OUTPUT_DIR output/source
  fsda train --eval-only MODEL.WEIGHTS output/source/model_final.pth DATASETS.TEST test.json
"""


def main(argv: Sequence[str] | None = None) -> None:
    with command():
        from detectron2.engine import default_argument_parser

        from fsda_core.engine import launch

        parser = default_argument_parser(EXAMPLES)
        parser.prog = "fsda train"
        args = parser.parse_args(argv)
        if args.eval_only:
            evaluate(args)
        elif not args.config_file:
            parser.error("training needs --config-file")
        else:
            machines = (args.num_machines, args.machine_rank, args.dist_url)
            launch(partial(train, args), args.num_gpus, *machines)


def train(args: Namespace) -> None:
    from asyfod import AsyFODTrainer

    AsyFODTrainer(AsyFODTrainer.load_config(args.config_file, args.opts), args.resume).run()


def evaluate(args: Namespace) -> None:
    from asyfod import AsyFODTrainer
    from fsda_core.engine import evaluate_checkpoint
    from fsda_core.engine.run_folder import latest_checkpoint

    overrides = list(args.opts)
    if "MODEL.WEIGHTS" not in overrides:
        # A run's config.yaml names the weights that it started from, which nobody means to score.
        config_file = Path(args.config_file)
        latest = (
            latest_checkpoint(config_file.parent) if config_file.name == "config.yaml" else None
        )
        if args.resume:
            output_dir = AsyFODTrainer.load_config(args.config_file, overrides).OUTPUT_DIR
            latest = latest_checkpoint(Path(output_dir))
        if latest:
            overrides = ["MODEL.WEIGHTS", latest, *overrides]
    evaluate_checkpoint(AsyFODTrainer.load_config(args.config_file, overrides))


if __name__ == "__main__":
    main()
