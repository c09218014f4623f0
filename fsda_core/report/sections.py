"""The sections that every report has."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoint import read_checkpoint
from ..evidence import CONFIDENCE, Comparison, Interval
from ..evidence.matches import RECALLS, ClassMatches, match
from ..parsing import read_lines
from .charts import line_chart
from .page import Code, Figure, Gallery, Section, Table
from .pictures import draw_detections, draw_labels

_MOST_CURVES = 11
_EXAMPLES = 3
_PICTURE_SIDE = 420


def score_section(title: str, introduction: str, comparison: Comparison, method: str) -> Section:
    methods, gains = list(comparison.contenders), bool(baseline := comparison.baseline)
    by_method = [
        [row, *(_shown(comparison.score(row, key)) for key in ("AP", "AP50"))] for row in methods
    ]
    for cells, row in zip(by_method, methods, strict=True):
        if gains:
            cells.insert(1, "" if row == baseline else _shown(comparison.gain(row), "+"))
    samples, by_class = comparison.samples_of_classes(), []
    for name, boxes in comparison.dataset.scored_counts().items():
        scores = [(comparison.gain(method, "AP", name), "+")] if gains else []
        scores += [(comparison.score(row, "AP", name), "") for row in methods]
        cells = [_shown(score, sign, sure=samples[name] > 1) for score, sign in scores]
        by_class.append([name, str(boxes), *cells])
    gain = [f"AP gain over {baseline}"] * gains
    return Section(
        title,
        [
            f"{introduction} In brackets are {CONFIDENCE:.0%} intervals, from resampling the "
            "images. They leave out the luck of training.",
            Table(["Method", *gain, "AP", "AP50"], by_method),
            f"AP by class. The gain is that of {method}." if gains else "AP by class.",
            Table(["Class", "Boxes", *gain, *methods], by_class),
        ],
    )


def curve_section(comparison: Comparison) -> Section:
    ones, counts = np.ones(len(comparison.groups)), comparison.dataset.scored_counts()
    curves = {
        method: {name: matches.precisions(ones)[0] for name, matches in classes.items()}
        for method, classes in comparison.matches.items()
    }
    commonest = sorted(counts, key=lambda name: -counts[name])[:_MOST_CURVES]
    charts = [(name, [name]) for name in commonest]
    if len(counts) > 1:
        charts.insert(0, (f"The mean of all {len(counts)} classes", list(counts)))
    figures = [
        line_chart(
            {m: (RECALLS, np.mean([own[n] for n in names], 0)) for m, own in curves.items()},
            ("Recall", "Precision"),
            caption,
            unit_square=True,
        )
        for caption, names in charts
    ]
    return Section("Precision and recall", ["At an IoU of 0.5.", Gallery(figures)])


def picture_section(comparison: Comparison, method: str, model: Path) -> Section:
    """At the threshold of `model`, which is `method`'s."""
    threshold, dataset = read_checkpoint(model).threshold, comparison.dataset
    worst = _worst_images(comparison, method, threshold)
    spread = np.unique(np.linspace(0, len(dataset.records) - 1, _EXAMPLES).astype(int)).tolist()
    spread = [index for index in spread if index not in worst]
    found = {}
    for row in (comparison.baseline, method):
        if contender := comparison.contenders.get(row):
            own = threshold if row == method else read_checkpoint(contender.models[0]).threshold
            boxes = comparison.detect(row, indices := [*spread, *worst], own)
            found[f"{row}, above {own:g}"] = dict(zip(indices, boxes, strict=True))

    def gallery(index: int) -> Gallery:
        record = dataset.records[index]
        name = Path(record["file_name"]).name
        pictures = {f"{name}: labels": draw_labels(record, dataset.classes, _PICTURE_SIDE)}
        for caption, boxes in found.items():
            pictures[caption] = draw_detections(
                record, boxes[index], dataset.classes, _PICTURE_SIDE
            )
        return Gallery([Figure.of(picture, caption) for caption, picture in pictures.items()])

    parts: list[str | Gallery] = []
    if spread:
        parts += ["Images spread evenly over the set.", *map(gallery, spread)]
    if worst:
        failures = f"The worst failures: where {method} has the most wrong and missed boxes."
        parts += [failures, *map(gallery, worst)]
    return Section("Before and after", parts)


def _worst_images(comparison: Comparison, method: str, threshold: float) -> list[int]:
    def ranked(classes: Mapping[str, ClassMatches], most: int) -> list[int]:
        errors = np.sum([c.counts(threshold)[1:] for c in classes.values()], axis=(0, 1))
        return [int(i) for i in np.argsort(-errors, kind="stable")[:most] if errors[i]]

    # The boxes for scoring hold alternatives that the pictures do not show, so they only preselect.
    dataset, suspects = comparison.dataset, ranked(comparison.matches[method], 4 * _EXAMPLES)
    subset = replace(dataset, records=[dataset.records[index] for index in suspects])
    if not subset.scored_counts():
        return suspects[:_EXAMPLES]
    shown = match(subset, comparison.detect(method, suspects, threshold))
    return [suspects[index] for index in ranked(shown, _EXAMPLES)]


def sheet_section(sheet: Path) -> Section:
    """For images without labels: what `save_before_after` has drawn."""
    figure = Figure(sheet.read_bytes(), "image/jpeg", "Target images that the run has seen")
    return Section("Before and after", [Gallery([figure], width=1000)])


def loss_section(runs: Mapping[str, Path]) -> Section:
    """Of the trainer's folders, by their captions. Those that took no step are left out."""
    figures = []
    for caption, folder in runs.items():
        lines: dict[str, tuple[list[float], list[float]]] = {}
        for _, line in read_lines(file) if (file := folder / "metrics.json").exists() else ():
            for key, value in (metrics := json.loads(line)).items():
                if key.startswith("loss"):
                    steps, values = lines.setdefault(key, ([], []))
                    steps.append(metrics["iteration"] + 1)
                    values.append(value)
        figures += [line_chart(lines, ("Step", "Loss"), caption)] if lines else []
    return Section("Training", [Gallery(figures) if figures else "No step was taken."])


def command_section(command: str, flags: Mapping[str, Any], overrides: Sequence[Any]) -> Section:
    """`flags` has the arguments of the command's function. None and False are those not given."""
    words = command.split()
    for name, value in flags.items():
        if value is not None and value is not False:
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    text = "From the same working directory. Choose another --out to train afresh."
    return Section("Repeat this run", [text, Code(shlex.join([*words, *map(str, overrides)]))])


def _shown(interval: Interval, sign: str = "", sure: bool = True) -> str:
    value, low, high = interval
    bounds = f" ({low:{sign}.1f} to {high:{sign}.1f})" if sure and low is not None else ""
    return f"{value:{sign}.1f}{bounds}"
