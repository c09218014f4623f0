"""The paper's pictures of instances, for the report: a t-SNE, and the nearest source crops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image, ImageOps
from torch import Tensor

from fsda_core.checkpoint import read_checkpoint
from fsda_core.data import Dataset
from fsda_core.data.classes import class_key
from fsda_core.data.dataset import Record, objects
from fsda_core.data.images import read_image
from fsda_core.evaluation.embeddings import embed_boxes
from fsda_core.report import Figure, Gallery, Section, picture_grid
from fsda_core.report.charts import scatter_chart

from .division import SourceDivider
from .meta_arch import instance_feature

_MOST_IMAGES = 60
_MOST_SOURCE, _MOST_TARGET = 300, 120
_FEWEST_POINTS = 8
_CROP_SIDE = 128


@dataclass(frozen=True)
class _Instance:
    record: Record
    box: list[float]
    name: str


def instance_sections(
    cfg: CfgNode,
    models: Mapping[str, Path],
    source: Dataset,
    shots: Dataset,
    unseen: Dataset | None,
) -> list[Section]:
    """`models` are the checkpoints before and after adaptation, by their captions."""
    from sklearn.manifold import TSNE  # a second, which every import of asyfod would pay

    sources, targets = _sample(source, _MOST_SOURCE), _sample(shots, _MOST_TARGET)
    instances = [*sources, *targets, *(_sample(unseen, _MOST_TARGET) if unseen else [])]
    if not (sources and targets) or len(instances) < _FEWEST_POINTS:
        return []
    keys, indices = np.unique([class_key(i.name) for i in instances], return_inverse=True)
    seen, classes = len(sources) + len(targets), torch.from_numpy(indices)
    shown = torch.bincount(classes[len(sources) : seen], minlength=len(keys)).nonzero()[:, 0]
    divider = SourceDivider.from_config(cfg, shown.tolist())

    charts = []
    for caption, model in models.items():
        embeddings = _embed(cfg, model, instances)
        division = divider(embeddings[:seen], classes[:seen], torch.arange(seen) >= len(sources))
        tsne = TSNE(perplexity=min(30, len(instances) / 4), random_state=0)
        points = tsne.fit_transform(embeddings.numpy())
        clouds = {
            "source, dissimilar": np.delete(points[: len(sources)], division.similar, axis=0),
            "source, similar": points[division.similar.numpy()],
            **({"unseen target": points[seen:]} if unseen else {}),
            "shots": points[len(sources) : seen],
        }
        charts.append(scatter_chart(clouds, caption))
    spread = (
        "A t-SNE of a sample of the labelled objects, by the backbone's features. Each model's own "
        "features divide the source. Where adaptation works, the target's points join the source's."
    )
    nearest = (
        f"Each of {len(targets)} objects of the shots, then the source's nearest and farthest of "
        "its class, by the adapted model's features."
    )
    neighbours = _neighbours(sources, targets, embeddings, classes)
    return [
        Section("Instances", [spread, Gallery(charts, width=400)]),
        Section("Nearest source objects", [nearest, Gallery(neighbours, width=220)]),
    ]


def _sample(dataset: Dataset, most: int) -> list[_Instance]:
    """In the order of their images."""
    rng, records = np.random.default_rng(0), [r for r in dataset.records if objects(r)]
    instances = [
        _Instance(records[index], box["bbox"], dataset.classes[box["category_id"]])
        for index in rng.permutation(len(records))[:_MOST_IMAGES]
        for box in objects(records[index])
    ]
    return [instances[index] for index in np.sort(rng.permutation(len(instances))[:most])]


def _embed(cfg: CfgNode, model: Path, instances: Sequence[_Instance]) -> Tensor:
    """Without the projection g, which only training has."""
    detector = read_checkpoint(model).build(cfg)
    feature = instance_feature(cfg, detector)
    return torch.cat(
        [
            embed_boxes(
                detector,
                lambda features: [features[feature]],
                read_image(record),
                torch.tensor([instance.box for instance in own]),
            )
            for record, own in groupby(instances, lambda instance: instance.record)
        ]
    )


def _neighbours(
    sources: Sequence[_Instance], targets: Sequence[_Instance], embeddings: Tensor, classes: Tensor
) -> list[Figure]:
    crops, figures = _crops([*sources, *targets]), []
    for index, target in enumerate(targets, start=len(sources)):
        (candidates,) = torch.nonzero(classes[: len(sources)] == classes[index], as_tuple=True)
        ranked = candidates[(embeddings[candidates] @ embeddings[index]).argsort(descending=True)]
        if len(ranked):
            tiles = [crops[index], crops[ranked[0]], crops[ranked[-1]]]
            figures.append(Figure.of(picture_grid(tiles, columns=3), target.name))
    return sorted(figures, key=lambda figure: figure.caption)


def _crops(instances: Sequence[_Instance]) -> list[Image.Image]:
    crops = []
    for record, own in groupby(instances, lambda instance: instance.record):
        image = Image.fromarray(read_image(record))
        for x0, y0, x1, y1 in (instance.box for instance in own):
            crop = image.crop((int(x0), int(y0), int(np.ceil(x1)), int(np.ceil(y1))))
            thin = min(crop.size) * _CROP_SIDE < max(crop.size)  # it would vanish
            size = (_CROP_SIDE, _CROP_SIDE)
            crops.append(crop.resize(size) if thin else ImageOps.pad(crop, size, color="white"))
    return crops
