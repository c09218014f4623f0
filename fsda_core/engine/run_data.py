"""The data sets of a run, read and checked against each other before anything trains."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from detectron2.config import CfgNode

from ..checkpoint import read_checkpoint
from ..config import with_settings
from ..data import Dataset, Domain, Role, load_dataset, tiling
from ..data.classes import find_classes, merge_classes, missing_classes
from ..data.commands import unused_mappings
from ..data.images import require_readable
from ..data.intensity import comparable, for_training, range_of, with_range
from ..data.near_copies import nearly_copied
from ..data.overlap import require_disjoint, without_images_of
from ..errors import UserError, some_of
from ..evaluation import load_test_set
from ..log import logger


@dataclass(frozen=True)
class RunData:
    """
    Attributes:
        target: the set whose scale and depth the model's own images will have. Without one, the
            model keeps those of its start.
    """

    source: list[Dataset]
    shots: list[Dataset]
    tests: list[Dataset]
    target: Dataset | None = None
    unlabelled: list[Dataset] = field(default_factory=list)

    @classmethod
    def load(cls, cfg: CfgNode) -> "RunData":
        source = [_load_source(name, cfg) for name in cfg.DATASETS.TRAIN]
        sets = _at_their_scales(cfg, _in_one_range([*source, *_load_shots(cfg)]), len(source))
        source, shots = sets[: len(source)], sets[len(source) :]
        data = cls(source, shots, [], next(iter(shots or source), None))
        cfg = with_settings(cfg, data.pixel_range())
        data = replace(data, tests=[load_test_set(name, cfg) for name in cfg.DATASETS.TEST])
        data = replace(data, unlabelled=[data._unlabelled(n, cfg) for n in cfg.DATASETS.UNLABELLED])
        roles = {"Source": source, "Shots": shots, "Images": data.unlabelled, "Test": data.tests}
        for role, datasets in roles.items():
            for dataset in datasets:
                logger.info(f"{role:<6} {dataset.summary()}")
                if white := range_of([dataset]):
                    logger.info(f"       Values from {white[0]:g} to {white[1]:g} become 0 to 255.")
                if scale := tiling.scale_of(dataset):
                    logger.info(
                        f"       Its objects are small: cropping at {scale:.2f} of its size."
                    )
                if side := tiling.side_of(dataset):
                    logger.info(f"       For the size of its objects: a long side of {side}.")
        if cfg.INPUT.TILES.FRAME and data.target and not tiling.scale_of(data.target):
            logger.warning(
                f"{cfg.MODEL.WEIGHTS} reads frames in tiles, and this run's model will not: "
                f"{data.target.name} has smaller frames or larger objects, or INPUT.TILES.ENABLED "
                "is False."
            )
        mapped = cfg.DATASETS.CLASS_MAP and cfg.MODEL.WEIGHTS
        outputs = read_checkpoint(cfg.MODEL.WEIGHTS).own_classes(cfg) if mapped else []
        for warning in unused_mappings(cfg, [*sets, *data.tests], outputs):
            logger.warning(warning)
        for model in cfg.TEACHER.MODELS if data.unlabelled else ():
            for dataset in (dataset for dataset in shots if dataset.labelled):
                known = read_checkpoint(model).classes(cfg)
                dataset.require_class_among(known, f"the teacher {model}")
        data.check(cfg)
        return data

    def scaled_for(self, cfg: CfgNode) -> "RunData":
        """With the source and the shots at the scales that another detector wants."""
        sets = [tiling.unscaled(dataset) for dataset in (*self.source, *self.shots)]
        sets = _at_their_scales(cfg, sets, count := len(self.source))
        source, shots = sets[:count], sets[count:]
        return replace(self, source=source, shots=shots, target=(shots or source)[0])

    def check(self, cfg: CfgNode) -> None:
        self._check_classes()
        for pair in [
            *product(self.tests, self.source + self.shots),
            *product(self.shots, self.source),
        ]:
            require_disjoint(*pair)
        self._check_box_sizes(tiling.largest_side(cfg))
        sets = (*self.source, *self.shots, *self.unlabelled, *self.tests)
        require_readable([record for dataset in sets for record in dataset.records])

    def pixel_range(self) -> dict[str, Any]:
        found = self.target and (range_of(self.shots) or range_of(self.source))
        return {"INPUT.PIXELS.MEASURED_RANGE": found} if found else {}

    def spec(self, cfg: CfgNode) -> dict[str, Any]:
        """The config keys that these sets decide, whatever the detector is."""
        sets = [*self.source, *self.shots]
        # From both domains in every stage, so that all methods are scored under one cap.
        cap = max(cfg.TEST.DETECTIONS_PER_IMAGE, *(2 * dataset.most_boxes() for dataset in sets))
        tiles = tiling.tiling_spec(cfg, self.target, sets) if self.target else {}
        return {"TEST.DETECTIONS_PER_IMAGE": cap, **self.pixel_range(), **tiles}

    def training_sets(self, cfg: CfgNode) -> dict[Domain, list[Dataset]]:
        """The sets of the domains that `cfg` trains on."""
        sets = {}
        for name in cfg.DATALOADER.DOMAINS:
            datasets, key = (self.source, "TRAIN") if name == "source" else (self.shots, "SHOTS")
            if not datasets:
                raise UserError(f"This config trains on {name} images: set DATASETS.{key}.")
            sets[Domain[name.upper()]] = datasets
        return sets

    def _unlabelled(self, name: str, cfg: CfgNode) -> Dataset:
        """Users keep a domain's images in one folder, with those that they have labelled."""
        whole = _without_labels(load_dataset(name, Role.IMAGES, cfg))
        dataset = without_images_of(whole, [*self.source, *self.shots, *self.tests])
        if left_out := len(whole.records) - len(dataset.records):
            logger.info(f"Leaving out the {left_out} images of {name} that the other sets have.")
        tested = [record for test in self.tests for record in test.records]
        if cfg.TEACHER.DROP_NEAR_COPIES and any(copies := nearly_copied(dataset.records, tested)):
            logger.info(
                f"Leaving out {sum(copies)} images of {name} that nearly copy a test image."
            )
            kept = [r for r, is_copy in zip(dataset.records, copies, strict=True) if not is_copy]
            dataset = replace(dataset, records=kept)
        if not dataset.records:
            raise UserError(
                f"Every image in {name} is in the source, the shots or the test set, or nearly "
                "copies a test image. Give other images of the target domain."
            )
        return tiling.scaled_as(dataset, self.target)

    def _check_classes(self) -> None:
        source, shots = labelled_classes(self.source), labelled_classes(self.shots)
        if not (source and shots):
            return
        for dataset in self.shots:
            dataset.require_class_among(source, "the source")
        if new := missing_classes(shots, source):
            logger.warning(
                f"The source has no {some_of(new)}: they are learnt from the shots alone."
            )
        if absent := missing_classes(source, shots):
            logger.warning(f"The shots have no {some_of(absent)}: only the source teaches them.")

    def _check_box_sizes(self, size: int) -> None:
        for dataset in (*self.source, *self.shots):
            if 2 * len(dataset.box_sizes(size)) < sum(dataset.box_counts().values()):
                raise UserError(
                    f"Scaled to {size} pixels, most boxes in {dataset.name} are too small to "
                    "learn. Train at a larger --size (INPUT.MAX_SIZE_TRAIN)."
                )


def labelled_classes(datasets: Sequence[Dataset]) -> list[str]:
    """The classes that have boxes in any of the sets."""
    # Among all that they name: `K` with boxes in one and `k` in another may be two classes of both.
    every = merge_classes(*(dataset.classes for dataset in datasets))
    found = []
    for dataset in datasets:
        indices, counts = find_classes(dataset.classes, every), dataset.box_counts()
        found += [i for i, name in zip(indices, dataset.classes, strict=True) if name in counts]
    return [every[index] for index in dict.fromkeys(found) if index is not None]


def _load_source(name: str, cfg: CfgNode) -> Dataset:
    dataset = load_dataset(name, Role.SOURCE, cfg)
    dataset.require_boxes("The source needs labels: see docs/data.md.")
    return dataset


def _load_shots(cfg: CfgNode) -> list[Dataset]:
    if cfg.DATASETS.PSEUDO_LABELS.ENABLED:
        images = [load_dataset(name, Role.IMAGES, cfg) for name in cfg.DATASETS.SHOTS]
        return [_without_labels(for_training(dataset, cfg)) for dataset in images]
    shots = [load_dataset(name, Role.SHOTS, cfg) for name in cfg.DATASETS.SHOTS]
    for dataset in shots if any(other.labelled for other in shots) else ():
        dataset.require_boxes("To adapt without labels, pass DATASETS.PSEUDO_LABELS.ENABLED True.")
    return shots


def _without_labels(dataset: Dataset) -> Dataset:
    records = [{**record, "annotations": []} for record in dataset.records]
    return replace(dataset, records=records, labelled=False)


def _in_one_range(datasets: list[Dataset]) -> list[Dataset]:
    """Only a set of quite another depth keeps its own."""
    widest = range_of(datasets)
    return [
        with_range(data, widest) if (own := range_of([data])) and comparable(widest, own) else data
        for data in datasets
    ]


def _at_their_scales(cfg: CfgNode, datasets: list[Dataset], sources: int) -> list[Dataset]:
    side, object_size = tiling.largest_side(cfg), cfg.INPUT.OBJECT_SIZE
    scales: list[float | None] = [None] * len(datasets)
    for index, dataset in enumerate(datasets) if cfg.INPUT.TILES.ENABLED else ():
        scales[index] = tiling.choose_scale(dataset, side, object_size, cfg.INPUT.TILES.PER_CLASS)
        if index >= sources or sources == len(datasets):  # of the domain that the model is for
            scales[index] = scales[index] or tiling.kept_scale(cfg, dataset)
        if not dataset.labelled:
            scales[index] = scales[index] or tiling.borrowed(scales[0], dataset, side)
    datasets = list(map(tiling.at_scale, datasets, scales))
    if not object_size:
        return datasets
    sides = [tiling.choose_side(dataset, object_size) for dataset in datasets]
    return [  # a set without boxes takes the source's
        dataset if scale else tiling.at_side(dataset, own or sides[0])
        for dataset, scale, own in zip(datasets, scales, sides, strict=True)
    ]
