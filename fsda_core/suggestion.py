"""`fsda suggest`: which target images to label."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.structures import Instances
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from .data import Dataset, Role, load_dataset
from .data.classes import merge_classes
from .data.dataset import Record, to_coco
from .data.images import read_image, require_readable
from .engine import Predictor
from .errors import UserError
from .evaluation.embeddings import embed_boxes
from .files import atomic_write, locked, require_unused, write_json
from .log import logger
from .report import contact_sheet, save_picture
from .teaching import DetectorLabeller

# The layout of CVAT's "COCO 1.0".
_IMAGES, _LABELS = "images", "annotations/instances_default.json"
_SHEET = "contact_sheet.jpg"
# The objects that the source detector is least sure of are those that it has most to learn about.
_FAINTEST_SCORE = 0.1
_MOST_OBJECTS = 4096  # that the choice is to cover
_FEWEST_OF_A_CLASS = 5.0  # so that a few false finds do not count as a whole class


def suggest(
    model: str | Path,
    images: str | Path,
    out: str | Path,
    count: int = 8,
    overrides: Sequence[Any] = (),
) -> Path:
    """
    Copy the `count` images most worth labelling into `out`, and return the COCO file of the boxes
    that `model` finds in them. Any labels that `images` has are not read.
    """
    out = Path(out).expanduser()
    require_unused(out, (_IMAGES, "annotations", _SHEET), "Choose another folder.")
    predictor = Predictor(model, overrides=overrides)
    dataset = load_dataset(images, Role.IMAGES, predictor.cfg)
    chosen = choose_images(predictor, dataset, count)

    classes, root = merge_classes(predictor.classes), dataset.folder()
    records = DetectorLabeller(predictor.detector).label_records(
        chosen, classes, predictor.threshold
    )
    with locked(out):
        for record in records:
            record["file_name"] = str(file := Path(os.path.abspath(record["file_name"])))
            with atomic_write(out / _IMAGES / file.relative_to(root)) as copy:
                copy.write(file.read_bytes())
        content = to_coco(drafts := Dataset(dataset.name, records, classes, []))
        content["info"] = {"description": "Model-labelled drafts, to be corrected."}
        for image in content["images"]:
            image["file_name"] = Path(image["file_name"]).relative_to(root).as_posix()
        write_json(out / _LABELS, content)
        save_picture(contact_sheet(drafts, side=256, columns=4), out / _SHEET)
    logger.info(
        f"{count} of {len(dataset.records)} images, with {len(content['annotations'])} draft "
        f"boxes: {out / _LABELS}\nCorrect every box and add what is missing. Then give them to "
        f"`fsda adapt` as --shots.\nPictures: {out / _SHEET}"
    )
    return out / _LABELS


def choose_images(predictor: Predictor, dataset: Dataset, count: int) -> list[Record]:
    """Those whose objects together stand best for all the objects in `dataset`."""
    if not 1 <= count <= (total := len(dataset.records)):
        raise UserError(f"-n must be from 1 to {total}, the images in {dataset.name}.")
    require_readable(dataset.records)
    records = tqdm(dataset.records, "looking", unit="image", leave=False, disable=None)
    labeller = DetectorLabeller(predictor.detector.for_prediction(_FAINTEST_SCORE))
    objects = [_objects_in(record, labeller) for record in records]
    return [dataset.records[index] for index in cover(*_resemblance(objects), count)]


def cover(resemblance: Tensor, weights: Tensor, count: int) -> list[int]:
    """
    Greedy facility location: the rows of `[images,objects]` whose maximum has the largest weighted
    sum. A near copy of a chosen image adds nothing to it.
    """
    covered, chosen = torch.zeros_like(weights), list[int]()
    for _ in range(count):
        gains = (resemblance - covered).clamp(min=0) @ weights
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = covered.maximum(resemblance[chosen[-1]])
    return chosen


def _objects_in(record: Record, labeller: DetectorLabeller) -> Instances:
    """The whole image is one too, of a class of its own: a detector may find nothing at all."""
    detector, image = labeller.detector, read_image(record)
    (found,) = labeller.find([image])
    whole = torch.tensor([[0, 0, record["width"], record["height"]]])
    boxes = torch.cat([found.pred_boxes.tensor, whole])
    return Instances(
        (0, 0),
        embeddings=embed_boxes(detector, detector.head_inputs, image, boxes).half(),
        scores=F.pad(found.scores, (0, 1), value=1.0),
        classes=F.pad(found.pred_classes, (0, 1), value=len(detector.classes)),
    )


def _resemblance(images: Sequence[Instances]) -> tuple[Tensor, Tensor]:
    """
    For a sample of all objects, how near each image's nearest one of the same class is, from 0 to
    1, and their weights. AP is a mean over classes, so each class weighs the same.
    """
    pooled = Instances.cat(list(images))
    order = torch.randperm(len(pooled), generator=torch.Generator().manual_seed(0))
    sample = pooled[order[:_MOST_OBJECTS]]
    totals = torch.bincount(sample.classes, sample.scores).clamp(min=_FEWEST_OF_A_CLASS)
    centre = sample.embeddings.float().mean(0)  # features after a ReLU all point one way
    wanted = F.normalize(sample.embeddings - centre)
    rows = []
    for image in images:
        nearness = (1 + F.normalize(image.embeddings - centre) @ wanted.T) / 2
        rows.append((nearness * (image.classes[:, None] == sample.classes)).amax(0))
    return torch.stack(rows), sample.scores / totals[sample.classes].float()
