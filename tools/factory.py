#!/usr/bin/env python
"""Adapt a detector without its source data: a restyled generator makes labelled data for it."""

import argparse
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fsda_tools.arguments import Parser, add_launch_flags, pop_launch_flags

from fsda_core.command import command
from fsda_core.errors import UserError
from fsda_core.files import locked
from fsda_core.log import logger

if TYPE_CHECKING:
    from detectron2.config import CfgNode

    from sffsda import Guidance
    from sffsda.stylegan2 import Gan


def _path(text: str) -> Path:
    return Path(text).expanduser()


_GENERATOR = "an fsda, ADA-PyTorch, TensorFlow or rosinality StyleGAN2, or a model-zoo name"
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "images": {"metavar": "IMAGES", "help": "a folder of images, or DATA"},
    "data": {"metavar": "DATA", "help": "the images.json that synthesize wrote"},
    "generator": {"metavar": "GENERATOR", "help": _GENERATOR},
    "--generator": {"required": True, "help": _GENERATOR},
    "--detector": {"metavar": "MODEL", "help": "the source detector"},
    "--target": {"metavar": "IMAGES", "help": "a few images of the target domain"},
    "--source-text": {"metavar": "T", "help": "the generator's own look, such as 'photo'"},
    "--target-text": {"metavar": "T", "help": "the target's look, such as 'watercolor'"},
    "--labels": {"metavar": "FILE", "help": "a label file, or for run 'twin' (default: the page)"},
    "--head": {"metavar": "FILE", "type": _path, "help": "fit's head.pth"},
    "--backgrounds": {"metavar": "DATA", "help": "the images.json that survey wrote"},
    "--test": {"metavar": "DATA", "help": "other labelled target images, used only for scores"},
    "--class-map": {"metavar": "FILE", "help": "lines of `old: new`, for --test's classes"},
    "--compare": {"action": "store_true", "help": "also run the baselines"},
    "--size": {"type": int, "metavar": "PX", "help": "a power of two (default: 64)"},
    "--steps": {"type": int, "metavar": "N", "help": "training steps"},
    "--count": {"type": int, "metavar": "N", "help": "how many images"},
    "--resume": {"action": "store_true", "help": "continue the run in --out, if there is one"},
    "--twin": {"action": "store_true", "help": "no page: take the detector's boxes unreviewed"},
    "--drafts": {"type": _path, "metavar": "FILE", "help": "start from another generator's labels"},
    "--export": {"type": _path, "metavar": "DIR", "help": "no page: write images and COCO labels"},
    "--import": {
        "type": _path,
        "metavar": "FILE",
        "dest": "coco",
        "help": "no page: read COCO labels",
    },
    "--images": {"type": _path, "metavar": "DIR", "help": "the folder of --import's images"},
    "--port": {"type": int, "help": "of the page (default: any free one)"},
    "--latents": {"type": _path, "metavar": "FILE", "help": "a safetensors file with a tensor z"},
    "--truncation": {
        "type": float,
        "metavar": "T",
        "help": "psi (default: the generator's; 1 with --latents)",
    },
    "--seed": {"type": int, "metavar": "S", "help": "(default: 0)"},
    "--config-file": {"metavar": "FILE", "help": "config keys, as YAML"},
}
_REQUIRED = (("fit", "--labels"), ("synthesize", "--head"))
_GUIDANCE = "--target --source-text --target-text"
# Each stage's summary, its arguments, and the config keys that those of them stand for.
_STAGES: dict[str, tuple[str, str, dict[str, str]]] = {
    "run": (
        "do every stage from adapt to finetune, skipping those that are done",
        f"--detector --generator {_GUIDANCE} --labels --test --class-map --compare --resume",
        {},
    ),
    "pretrain": (
        "train a small generator on a folder of images",
        "images --size --steps --resume",
        {"size": "SFFSDA.PRETRAIN.SIZE", "steps": "SFFSDA.PRETRAIN.STEPS"},
    ),
    "adapt": (
        "restyle a generator with a few images, two phrases or both",
        f"generator {_GUIDANCE} --steps --resume",
        {"steps": "SFFSDA.ADAPT.STEPS"},
    ),
    "label": (
        "label a few generated images; --out is the label file, new or to go on with",
        "generator --detector --count --port --twin --drafts --export --import --images",
        {"count": "SFFSDA.LABELS.COUNT", "port": "SFFSDA.LABELS.PORT"},
    ),
    "fit": (
        "train the label head",
        "generator --labels --steps --resume",
        {"steps": "SFFSDA.HEAD.STEPS"},
    ),
    "synthesize": (
        "write a labelled COCO data set",
        "generator --head --count",
        {"count": "SFFSDA.SYNTHESIS.COUNT"},
    ),
    "survey": (
        "find objects in the target images, which become backgrounds for finetune",
        "images --detector",
        {},
    ),
    "finetune": (
        "train the source detector, or a new one, on that set",
        "data --detector --backgrounds --test --class-map --steps --resume",
        {
            "steps": "SOLVER.MAX_ITER",
            "test": "DATASETS.TEST",
            "class_map": "DATASETS.CLASS_MAP",
            "backgrounds": "SFFSDA.SCENES.BACKGROUNDS",
        },
    ),
    "sample": (
        "write a generator's images",
        "generator --count --latents --truncation",
        {"truncation": "SFFSDA.TRUNCATION"},
    ),
    "measure": (
        "compare a generator's images with the target's or, through a detector, with their twins",
        f"generator {_GUIDANCE} --detector --head --count",
        {"count": "SFFSDA.METRICS.SAMPLES"},
    ),
}


def parse(argv: Sequence[str]) -> tuple[str, Namespace]:
    parser = Parser(prog="fsda factory", description=__doc__)
    stages = parser.add_subparsers(dest="stage", required=True, metavar="STAGE")
    for name, (summary, _, _) in _STAGES.items():
        stages.add_parser(name, help=summary, add_help=False)
    stage = parser.parse_args(argv[:1]).stage

    summary, names, keys = _STAGES[stage]
    parser = Parser(f"fsda factory {stage}", description=summary, allow_abbrev=False)
    for name in (*names.split(), "--seed", "--config-file"):
        required: dict[str, Any] = {"required": True} if (stage, name) in _REQUIRED else {}
        parser.add_argument(name, **_ARGUMENTS[name] | required)
    if stage != "measure":
        parser.add_argument(
            "--out", type=_path, required=True, metavar="FILE" if stage == "label" else "DIR"
        )
    if stage == "finetune":
        add_launch_flags(parser)
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="config keys")
    args = parser.parse_intermixed_args(argv[1:], argparse.Namespace(detector=None))
    if stage == "label" and args.twin + bool(args.export) + bool(args.coco) > 1:
        parser.error("give one of --twin, --export and --import")
    given = {key: vars(args)[flag] for flag, key in {"seed": "SEED", **keys}.items()}
    args.flags = [item for pair in given.items() if pair[1] is not None for item in pair]
    return stage, args


def main(argv: Sequence[str] | None = None) -> None:
    stage, args = parse(sys.argv[1:] if argv is None else argv)
    with command():
        if stage == "finetune":
            from fsda_core.engine import launch

            layout = pop_launch_flags(vars(args))
            launch(partial(run, stage, args), *layout)
        else:
            with nullcontext() if stage in ("label", "measure") else locked(args.out):
                run(stage, args)


def run(stage: str, args: Namespace) -> None:
    import sffsda
    from fsda_core.data import Role, load_dataset

    if stage == "run":
        del args.flags, args.resume  # it always continues
        sffsda.run_factory(**vars(args))
        return
    cfg = sffsda.load_config(args.detector, args.overrides, args.config_file or "", args.flags)
    if "target" in args:
        guidance = sffsda.Guidance.load(args.target, args.source_text, args.target_text, cfg)
    if "generator" in args:
        gan = sffsda.load_gan(args.generator).to(cfg.MODEL.DEVICE)

    if stage == "pretrain":
        sffsda.pretrain(cfg, args.images, args.out, args.resume)
    elif stage == "adapt":
        sffsda.adapt_generator(cfg, gan, guidance, args.out, args.resume)
    elif stage == "label":
        _label(args, cfg, gan)
    elif stage == "fit":
        labels = sffsda.LabelSet.read_for(_path(args.labels), gan, args.generator)
        sffsda.fit_head(cfg, gan, labels, args.out, args.resume)
    elif stage == "synthesize":
        sffsda.synthesize(cfg, gan, *sffsda.load_head(args.head, gan, args.generator), args.out)
    elif stage == "survey":
        sffsda.survey(cfg, load_dataset(args.images, Role.IMAGES, cfg), args.out)
    elif stage == "finetune":
        sffsda.finetune(cfg, args.data, args.out, args.resume)
    elif stage == "measure":
        _measure(args, cfg, gan, guidance)
    else:
        _sample(args, cfg, gan)


def _label(args: Namespace, cfg: "CfgNode", gan: "Gan") -> None:
    from sffsda import labelling

    if args.export:
        labels = labelling.open_labels(cfg, gan, args.generator, args.out, args.drafts)
        logger.info(f"Exported: {labelling.export_labels(labels, gan, args.export)}")
    elif args.coco:
        labelling.import_labels(gan, args.generator, args.out, args.coco, args.images)
    else:
        labelling.label(cfg, gan, args.generator, args.out, twin=args.twin, drafts=args.drafts)


def _measure(args: Namespace, cfg: "CfgNode", gan: "Gan", guidance: "Guidance") -> None:
    from sffsda import load_head, twin_agreement
    from sffsda.metrics import measure, metrics_table

    if args.head and not args.detector:
        raise UserError("--head is scored against a detector's boxes: give --detector.")
    if guidance or not args.detector:
        logger.info(metrics_table(measure(cfg, gan, guidance)))
    if args.detector:
        head = load_head(args.head, gan, args.generator)[0] if args.head else None
        for name, value in twin_agreement(cfg, gan, head).items():
            logger.info(f"{name}: {value:.2f} on {cfg.SFFSDA.METRICS.SAMPLES} images")


def _sample(args: Namespace, cfg: "CfgNode", gan: "Gan") -> None:
    from sffsda.synthesis import read_latents, sample

    if args.latents:
        # Given latents are drawn as they are, unless the user asks otherwise.
        asked = "SFFSDA.TRUNCATION" in (*args.flags, *args.overrides)
        z = read_latents(args.latents, gan)[: args.count]
        sample(gan, z, gan.truncation_under(cfg) if asked else 1.0, args.out)
    elif args.count is None or 0 < args.count <= 1_000_000:
        sample(gan, gan.latents(args.count or 16, cfg.SEED), gan.truncation_under(cfg), args.out)
    else:
        raise UserError(f"--count must be from 1 to 1000000, not {args.count}.")


if __name__ == "__main__":
    main()
