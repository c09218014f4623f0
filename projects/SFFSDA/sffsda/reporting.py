"""What `fsda factory run` says of its model, and of the data that made it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from PIL import Image

from fsda_core.data import Dataset, load_dataset
from fsda_core.data.images import read_image
from fsda_core.evidence import SOURCE_ONLY, Comparison, Contender, Verdict, judge
from fsda_core.log import logger
from fsda_core.report import (
    BEFORE_AFTER,
    REPORT,
    Figure,
    Gallery,
    Section,
    Table,
    draw_labels,
    picture_grid,
    save_before_after,
    sections,
    write_report,
)

from .generated_set import twins_of
from .pipeline import FACTORY

_TWINS, _SYNTHESIZED, _SURVEYED = 8, 24, 8
_UNMEASURED = Verdict(
    "unmeasured",
    "Whether adaptation helped was not measured.",
    "The factory sees no target labels, and it can do harm. Label a few other target images, and "
    "repeat the command with --test: nothing trains again.",
)
_NEW_DETECTOR = Verdict(
    "unmeasured", "A new detector was trained.", "There is no source detector to compare it with."
)


@dataclass(frozen=True)
class Outcome:
    """
    Attributes:
        models: each method's checkpoint.
        detections: each one's COCO results on `test`.
        metrics: those of the adapted generator, if it was measured.
    """

    cfg: CfgNode
    models: Mapping[str, Path]
    test: Dataset | None
    detections: Mapping[str, Path]
    targets: Dataset | None
    synthesized: Path
    surveyed: Path | None
    metrics: Mapping[str, Any]


def report(outcome: Outcome, out: Path, command: Section) -> None:
    cfg, models, test, parts = outcome.cfg, outcome.models, outcome.test, []
    verdict = _UNMEASURED if SOURCE_ONLY in models else _NEW_DETECTOR
    if shown := test or outcome.targets:
        pair = {name: models[name] for name in (SOURCE_ONLY, FACTORY) if name in models}
        save_before_after(pair, shown, cfg, out / BEFORE_AFTER)
        parts = [sections.sheet_section(out / BEFORE_AFTER)]
    if test:
        contenders = {
            name: Contender([model] * len(test.records), outcome.detections[name])
            for name, model in models.items()
        }
        comparison = Comparison(cfg, test, contenders)
        verdict = judge(comparison, FACTORY) if SOURCE_ONLY in models else verdict
        parts = [
            sections.score_section("Scores", "On the test set.", comparison, FACTORY),
            sections.curve_section(comparison),
            sections.picture_section(comparison, FACTORY, models[FACTORY]),
        ]
    synthesized = load_dataset(outcome.synthesized)
    for twins in map(load_dataset, twins_of(outcome.synthesized)):
        parts.append(_twin_section(twins, synthesized, outcome.metrics))
    text = f"The first of {len(synthesized.records)} generated images, with the label head's boxes."
    parts.append(Section("Synthesized boxes", [text, _labelled(synthesized, _SYNTHESIZED, 150)]))
    if outcome.surveyed:
        text = "The boxes that the source detector is sure of. Training takes them for labels."
        surveyed = _labelled(load_dataset(outcome.surveyed), _SURVEYED, 240)
        parts.append(Section("Target images", [text, surveyed]))
    runs = {name: model.parent for name, model in models.items() if name != SOURCE_ONLY}
    parts += [sections.loss_section(runs), command]
    write_report(out / REPORT, "fsda factory run", verdict, [], parts)
    logger.info(f"\n{verdict}")


def _twin_section(twins: Dataset, adapted: Dataset, metrics: Mapping[str, Any]) -> Section:
    pairs = [
        picture_grid([Image.fromarray(read_image(record)) for record in records], columns=2)
        for records in zip(twins.records[:_TWINS], adapted.records, strict=False)
    ]
    parts: list[str | Gallery | Table] = [
        "The first scenes, before and after the generator's adaptation. The look should become the "
        "target's, and the objects should stay where they are.",
        Gallery([Figure.of(pair, str(number)) for number, pair in enumerate(pairs, 1)], width=230),
    ]
    if metrics:
        rows = [
            [name, f"{m['original']:.3f}", f"{m['adapted']:.3f}", m["network"], str(m["samples"])]
            for name, m in metrics.items()
        ]
        parts += [
            "A lower distance and a higher similarity are nearer to the target. A generator that "
            "only copies the target images has a diversity of 0.",
            Table(["Metric", "Before", "After", "Network", "Samples"], rows),
        ]
    return Section("Twins", parts)


def _labelled(dataset: Dataset, count: int, width: int) -> Gallery:
    figures = [
        Figure.of(draw_labels(record, dataset.classes, round(1.5 * width)), str(number))
        for number, record in enumerate(dataset.records[:count], start=1)
    ]
    return Gallery(figures, width)
