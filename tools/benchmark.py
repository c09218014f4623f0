#!/usr/bin/env python
"""Measure how accurate the methods are on your data, and how fast fsda is on this machine."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fsda_tools.arguments import Parser

from fsda_core.command import command
from fsda_core.errors import UserError
from fsda_core.files import require_new, write_json, write_text
from fsda_core.log import logger


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="fsda benchmark", description=__doc__)
    kinds = parser.add_subparsers(dest="kind", required=True)

    def kind(name: str, summary: str) -> Any:
        add = kinds.add_parser(name, help=summary, description=summary).add_argument
        add("--device", default="auto", help="cpu, cuda or auto (default)")
        add("--json", type=Path, metavar="FILE", help="also write the figures to this new file")
        return add

    add = kind("ops", "check the ops against torchvision, scikit-learn and torch, and time them")
    add("--scales", type=float, nargs="+", metavar="X", help="of training's sizes (0.1 1 10 100)")
    add("--no-compile", action="store_true", help="leave out the peers under torch.compile")
    add = kind("speed", "images a second of the detectors and the generator, by stage")
    add("--source", default="demo_source", metavar="DATA", help="(default: drawn streets)")
    add("--shots", default="demo_shots", metavar="DATA")
    add("--weights", type=Path, metavar="FILE", help="a YOLOv5 (default: a random YOLOv5n)")
    add("--size", type=int, default=320, metavar="PX", help="(default: 320)")
    add("--rounds", type=int, default=40, metavar="N", help="timed steps of each (default: 40)")
    add("--peer", action="store_true", help="also time Ultralytics' trainer, if it is installed")
    add("overrides", nargs="*", metavar="KEY VALUE", help="keys that both detectors have")

    summary = "run methods on pairs of domains and sets of shots, and compare their scores"
    add = kinds.add_parser("accuracy", help=summary, description=summary).add_argument
    add("plans", type=Path, nargs="+", metavar="PLAN", help="see docs/benchmarking.md")
    add("--data", type=Path, metavar="DIR", help="where its paths start (default: its folder)")
    add("--out", type=Path, required=True, metavar="DIR", help="the runs in it are used again")
    summary = "rewrite the marked tables of Markdown pages from their raw results"
    add = kinds.add_parser("tables", help=summary, description=summary).add_argument
    add("pages", type=Path, nargs="+", metavar="PAGE")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    args = build_parser().parse_args(argv)
    with command():
        {"accuracy": accuracy, "tables": tables}.get(args.kind, timing)(args)


def accuracy(args: argparse.Namespace) -> None:
    from asyfod.benchmark import adapt_runs
    from fsda_core.benchmark.plan import read_plan
    from fsda_core.benchmark.runs import run_plans
    from sffsda.benchmark import factory_runs

    data = args.data and args.data.expanduser()
    plans = [read_plan(plan.expanduser(), data) for plan in args.plans]
    run_plans(plans, args.out.expanduser(), {"adapt": adapt_runs, "factory": factory_runs})


def tables(args: argparse.Namespace) -> None:
    from fsda_core.benchmark.accuracy_table import with_fresh_tables

    for page in args.pages:
        write_text(page, with_fresh_tables(page))


def timing(args: argparse.Namespace) -> None:
    import torch

    from fsda_core.config import complete_config, get_cfg

    require_new(*filter(None, [args.json]))
    cfg = get_cfg()
    cfg.MODEL.DEVICE = args.device
    complete_config(cfg)
    figures = (ops if args.kind == "ops" else speed)(args, torch.device(cfg.MODEL.DEVICE))
    if args.json:
        write_json(args.json, figures, indent=2)


def ops(args: argparse.Namespace, device: Any) -> dict[str, Any]:
    from fsda_core.benchmark.ops import SCALES, benchmark_ops

    return benchmark_ops(device, args.scales or SCALES, not args.no_compile)


def speed(args: argparse.Namespace, device: Any) -> dict[str, Any]:
    from asyfod.speed import measure_speed as measure_asyfod
    from fsda_core.benchmark.speed_table import speed_table
    from fsda_core.benchmark.timing import describe_machine
    from sffsda.speed import measure_speed as measure_sffsda

    if not 1 <= args.rounds <= 1000:
        raise UserError("--rounds must be from 1 to 1000.")
    logger.info(f"{(machine := describe_machine(device))}. This takes a few minutes.")
    with tempfile.TemporaryDirectory() as unused:
        settings = [
            *("DATASETS.TRAIN", args.source, "DATASETS.SHOTS", args.shots, "OUTPUT_DIR", unused),
            *("INPUT.MAX_SIZE_TRAIN", args.size, "MODEL.DEVICE", str(device)),
            *("SOLVER.MAX_ITER", 100_000, *args.overrides),
        ]
        rows, ratios = measure_asyfod(settings, args.weights, args.rounds, args.peer)
        rows |= measure_sffsda(settings, args.rounds)
    logger.info(f"\n{speed_table(rows)}\n")
    logger.info("\n".join(f"{name}: {ratio:.3f}" for name, ratio in ratios.items()))
    return {"machine": machine, "rows": rows, "ratios": ratios}


if __name__ == "__main__":
    main()
