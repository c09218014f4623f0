"""What the source detector sees in the target images, which become the scenes' backgrounds."""

import copy
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from torchvision.ops import box_iou, nms

from fsda_core.checkpoint import read_checkpoint
from fsda_core.data import Dataset, load_dataset
from fsda_core.data.classes import find_classes, merge_classes
from fsda_core.data.dataset import Record, annotation, to_coco
from fsda_core.data.images import read_image
from fsda_core.errors import UserError
from fsda_core.files import require_unused, write_json
from fsda_core.log import logger
from fsda_core.modeling import Detector
from fsda_core.report import contact_sheet, save_picture

from ..batch_statistics import batch_norms, blend_statistics
from ..generated_set import IMAGES, save_png
from ..source_detector import detect_with_margin

_SHEET = "contact_sheet.jpg"
_MOST_IMAGES = 64
_MARGINS = (0.0, 0.1, 0.25)
_FAINTEST_SCORE = 0.02
_SAME_OBJECT_IOU = 0.5


def survey(cfg: CfgNode, targets: Dataset, out: Path, overwrite: bool = False) -> Path:
    """
    Write the target images as a model-labelled COCO set, upright and in 8 bits, and return its
    `images.json`. What the detector in `MODEL.WEIGHTS` is in doubt about is marked as a crowd.
    """
    if not cfg.MODEL.WEIGHTS:
        raise UserError("A survey is of the source detector's boxes: give --detector.")
    if not overwrite:
        require_unused(out, (IMAGES, f"{IMAGES}.json", _SHEET), "Choose another folder.")
    detectors = _voters(cfg, targets)
    classes, records = merge_classes(detectors[0].classes), []
    for index, record in enumerate(targets.records[:_MOST_IMAGES]):
        save_png(image := read_image(record), out / (name := f"{IMAGES}/{index:05d}.png"))
        views = [view for detector in detectors for view in _views(cfg, detector, image, classes)]
        size = {key: record[key] for key in ("width", "height")}
        records.append({"file_name": name, **size, "annotations": _annotations(cfg, vote(views))})
    write_json(path := out / f"{IMAGES}.json", to_coco(Dataset(targets.name, records, classes, [])))
    written = load_dataset(path)
    save_picture(contact_sheet(written, side=256, columns=4), out / _SHEET)
    logger.info(f"{written.summary()}.\nPictures: {out / _SHEET}")
    return path


def vote(views: Sequence[Instances]) -> Instances:
    """
    One box for each object in several views of an image: the mean of their boxes, by score. Its
    score is that of its class, averaged over all views, with 0 for those that miss it.
    """
    found = Instances.cat(list(views))
    boxes, scores, classes = found.pred_boxes.tensor, found.scores, found.pred_classes
    view_of = torch.arange(len(views)).repeat_interleave(torch.tensor(list(map(len, views))))
    voted = found[nms(boxes, scores, _SAME_OBJECT_IOU)]
    if not len(voted):
        return voted
    object_of = box_iou(boxes, voted.pred_boxes.tensor).argmax(1)
    class_count = int(classes.max()) + 1
    for index in range(len(voted)):
        (members,) = torch.nonzero(object_of == index, as_tuple=True)
        votes = scores.new_zeros(class_count * len(views)).scatter_reduce(
            0, classes[members] * len(views) + view_of[members], scores[members], "amax"
        )
        voted.scores[index], winner = votes.view(class_count, -1).mean(1).max(0)
        weights = scores[members] * (classes[members] == winner)
        voted.pred_boxes.tensor[index] = weights @ boxes[members] / weights.sum()
        voted.pred_classes[index] = winner
    return voted


def _voters(cfg: CfgNode, targets: Dataset) -> list[Detector]:
    """With its own statistics and with the targets', a detector makes different mistakes."""
    source = read_checkpoint(cfg.MODEL.WEIGHTS).build(cfg)
    if not batch_norms(source):
        return [source]
    moved = copy.deepcopy(source)
    blend_statistics(moved, targets, moved.pool_side(cfg), cfg.SFFSDA.BATCH_NORM_PRIOR)
    return [source, moved]


def _views(
    cfg: CfgNode, detector: Detector, image: np.ndarray, classes: list[str]
) -> Iterator[Instances]:
    """The detector's boxes in the image, mirrored and not, at three scales."""
    categories = torch.tensor(find_classes(detector.classes, classes))
    detector = detector.for_prediction(_FAINTEST_SCORE)
    for margin, mirrored in product(_MARGINS, (False, True)):
        found = detect_with_margin(cfg, detector, image[:, ::-1] if mirrored else image, margin)
        if mirrored:
            corners = found.pred_boxes.tensor
            corners[:, ::2] = image.shape[1] - corners[:, [2, 0]]
        found.pred_classes = categories[found.pred_classes]
        yield found


def _annotations(cfg: CfgNode, found: Instances) -> list[Record]:
    settings = cfg.SFFSDA.SCENES
    found = found[found.scores >= min(settings.DOUBT_THRESH, settings.SCORE_THRESH)]
    corners = found.pred_boxes.tensor.double().round(decimals=2).tolist()
    doubtful = (found.scores < settings.SCORE_THRESH).tolist()
    return list(map(annotation, corners, found.pred_classes.tolist(), doubtful))
