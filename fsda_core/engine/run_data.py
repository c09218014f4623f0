"""The data sets of a run, read and checked against each other before anything trains."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from detectron2.config import CfgNode

from ..data import Dataset, Domain, load_dataset
from ..data.classes import merge_classes, missing_classes
from ..data.images import list_files, read_image
from ..errors import UserError, some_of
from ..evaluation import load_test_set
from ..log import logger

_LABEL_SUFFIXES = (".json", ".xml", ".txt", ".csv")


@dataclass(frozen=True)
class RunData:
    source: list[Dataset]
    shots: list[Dataset]
    tests: list[Dataset]

    @classmethod
    def load(cls, cfg: CfgNode) -> "RunData":
        data = cls(
            source=[_load_source(name) for name in cfg.DATASETS.TRAIN],
            shots=_load_shots(cfg.DATASETS.SHOTS, cfg.DATASETS.PSEUDO_LABELS.ENABLED),
            tests=[load_test_set(name) for name in cfg.DATASETS.TEST],
        )
        for role, datasets in (
            ("Source", data.source),
            ("Shots", data.shots),
            ("Test", data.tests),
        ):
            for dataset in datasets:
                logger.info(f"{role:<6} {dataset.summary()}")
        data.check(cfg)
        return data

    def check(self, cfg: CfgNode) -> None:
        self._check_classes()
        for pair in [
            *product(self.tests, self.source + self.shots),
            *product(self.shots, self.source),
        ]:
            require_disjoint(*pair)
        self._check_box_sizes(cfg.INPUT.MAX_SIZE_TRAIN)
        # A damaged source image shows at once. These would only after the source stage.
        for dataset in (*self.shots, *self.tests):
            for record in dataset.records:
                read_image(record["file_name"])

    def training_sets(self, cfg: CfgNode) -> dict[Domain, list[Dataset]]:
        """The sets of the domains that `cfg` trains on."""
        sets = {}
        for name in cfg.DATALOADER.DOMAINS:
            datasets, key = (self.source, "TRAIN") if name == "source" else (self.shots, "SHOTS")
            if not datasets:
                raise UserError(f"This config trains on {name} images: set DATASETS.{key}.")
            sets[Domain[name.upper()]] = datasets
        return sets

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


def require_disjoint(dataset: Dataset, other: Dataset) -> None:
    if shared := sorted(_files(dataset) & _files(other)):
        raise UserError(
            f"{dataset.name} shares {len(shared)} images with {other.name} ({some_of(shared, 2)}). "
            "The source, the shots and the test set must be separate. Remove them from one, or, if "
            'these are other images of the same names, put their folder into "file_name".'
        )


def labelled_classes(datasets: Sequence[Dataset]) -> list[str]:
    """The classes that have boxes in any of the sets."""
    return merge_classes(*(dataset.box_counts() for dataset in datasets))


def _load_source(name: str) -> Dataset:
    dataset = load_dataset(name)
    dataset.require_boxes("The source needs labels: give its COCO file.")
    return dataset


def _load_shots(names: Sequence[str], ignore_labels: bool) -> list[Dataset]:
    shots = [load_dataset(name) for name in names]
    if ignore_labels:
        return [_without_labels(dataset) for dataset in shots]
    for dataset in shots:
        if any(other.labelled for other in shots):
            dataset.require_boxes(
                "To adapt without labels, pass DATASETS.PSEUDO_LABELS.ENABLED True."
            )
        elif labels := _label_files(Path(dataset.name)):
            raise UserError(
                f"{dataset.name} is a folder, which means shots without labels, but {labels[0]} "
                "looks like a label file. Give the labels as a COCO file or, to ignore them, pass "
                "DATASETS.PSEUDO_LABELS.ENABLED True."
            )
    return shots


def _label_files(folder: Path) -> list[Path]:
    return [path for path in list_files(folder) if path.suffix.lower() in _LABEL_SUFFIXES]


def _without_labels(dataset: Dataset) -> Dataset:
    records = [{**record, "annotations": []} for record in dataset.records]
    return replace(dataset, records=records, labelled=False)


def _files(dataset: Dataset) -> set[Path]:
    return {Path(record["file_name"]).resolve() for record in dataset.records}
