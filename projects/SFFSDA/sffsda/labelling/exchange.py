"""Labels as COCO, for other labelling tools."""

import re
from pathlib import Path

from fsda_core.data import load_dataset
from fsda_core.data.classes import merge_classes
from fsda_core.data.dataset import annotation, objects
from fsda_core.data.request import with_images
from fsda_core.errors import UserError
from fsda_core.files import locked_file, require_unused
from fsda_core.labelling import ACCEPTED, REJECTED, Box
from fsda_core.log import logger

from ..generated_set import GeneratedSet
from ..stylegan2 import Gan
from .label_set import LabelSet


def export_labels(labels: LabelSet, gan: Gan, out: Path, overwrite: bool = False) -> Path:
    """Write all but the rejected samples to `out/images/`, and return `out/images.json`."""
    if not overwrite:
        require_unused(out, GeneratedSet.OUTPUTS, "Choose another folder.")
    exported = GeneratedSet(out, labels.classes, gan, labels.truncation)
    for sample, z in zip(labels.samples, labels.z(), strict=True):
        if sample.status != REJECTED:
            boxes = [annotation(box[1:], labels.classes.index(box.name)) for box in sample.boxes]
            exported.add(labels.name_of(sample), z, boxes)
    return exported.finish()


def import_labels(
    gan: Gan, gan_name: str | Path, path: Path, coco: Path, images: Path | None = None
) -> LabelSet:
    """
    Put the boxes of a COCO file into the label file `path`, whose old content is kept beside it.
    Its images become accepted, except those without a box, which were probably skipped.
    """
    with locked_file(path):
        labels = LabelSet.read_for(path, gan, gan_name)
        imported = _with_boxes_of(coco, images, labels)
        labels.write(path.with_suffix(f".before-import-{labels.digest()[:8]}.json"))
        imported.write(path)
    logger.info(f"Labels: {path} ({imported.summary()})")
    return imported


def _with_boxes_of(coco: Path, images: Path | None, labels: LabelSet) -> LabelSet:
    dataset = load_dataset(with_images(coco, images))
    dataset.require_boxes()
    places = {labels.name_of(sample): i for i, sample in enumerate(labels.samples)}
    samples = [{"status": sample.status, "boxes": sample.boxes} for sample in labels.samples]
    for record in dataset.records:
        # Tools add prefixes and suffixes to a name.
        match = re.search(r"label-[0-9a-f]{12}", Path(record["file_name"]).name)
        if match is None or match[0] not in places:
            raise UserError(
                f"{coco}: {Path(record['file_name']).name} was not exported from these labels, or "
                "was drawn by another generator. Import the file that belongs to them."
            )
        scale = [labels.size[0] / record["width"], labels.size[1] / record["height"]] * 2
        boxes = [
            Box(
                dataset.classes[b["category_id"]],
                *(v * s for v, s in zip(b["bbox"], scale, strict=True)),
            )
            for b in objects(record)
        ]
        samples[places[match[0]]] = {"status": ACCEPTED if boxes else REJECTED, "boxes": boxes}
    classes = merge_classes(labels.classes, dataset.box_counts())
    try:
        return labels.edited(classes, samples)
    except ValueError as error:
        raise UserError(f"{coco}: {error}.") from error
