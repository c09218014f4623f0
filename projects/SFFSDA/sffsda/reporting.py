"""What `fsda factory run` shows of the data that made its model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from fsda_core.data import Dataset, load_dataset
from fsda_core.data.images import read_image
from fsda_core.report import (
    Figure,
    Gallery,
    Section,
    Table,
    draw_labels,
    picture_grid,
)

from .generated_set import twins_of

_TWINS, _SYNTHESIZED, _SURVEYED = 8, 24, 8


def data_sections(
    synthesized: Path, surveyed: Path | None, metrics: Mapping[str, Any]
) -> list[Section]:
    """`metrics` are those of the restyled generator, if it was measured."""
    made = load_dataset(synthesized)
    parts = [_twin_section(load_dataset(twins), made, metrics) for twins in twins_of(synthesized)]
    text = f"The first of {len(made.records)} generated images, with the label head's boxes."
    parts.append(Section("Synthesized boxes", [text, _labelled(made, _SYNTHESIZED, 150)]))
    if surveyed:
        text = "The boxes that the source detector is sure of. Training takes them for labels."
        pictures = _labelled(load_dataset(surveyed), _SURVEYED, 240)
        parts.append(Section("Target images", [text, pictures]))
    return parts


def _twin_section(twins: Dataset, adapted: Dataset, metrics: Mapping[str, Any]) -> Section:
    pairs = [
        picture_grid([Image.fromarray(read_image(record)) for record in records], columns=2)
        for records in zip(twins.records[:_TWINS], adapted.records, strict=False)
    ]
    parts: list[str | Gallery | Table] = [
        "The first scenes, before and after the generator was restyled. The look should become the "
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
