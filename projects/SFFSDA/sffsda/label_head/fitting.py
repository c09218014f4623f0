"""`fsda factory fit`."""

from collections.abc import Sequence
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances, pairwise_iou
from PIL import Image
from torch import Tensor

from fsda_core.errors import UserError, some_of
from fsda_core.files import require_unused, write_json
from fsda_core.log import logger
from fsda_core.report import draw_detections, picture_grid, save_picture

from ..labelling import LabelSet
from ..stylegan2 import Gan
from ..training_state import STATE_FILE, TrainingState
from .head import block_outputs
from .storage import HEAD_FILE, save_head
from .trainer import HeadTrainer

_SCORES, _PICTURE = "held_out.json", "held_out.jpg"
_GOOD_IOU = 0.6


def fit_head(cfg: CfgNode, gan: Gan, labels: LabelSet, out: Path, resume: bool = False) -> Path:
    """Train the head on the usable labels, and return its file, `out/head.pth`."""
    if not (resume and (out / STATE_FILE).exists()):
        outputs = (HEAD_FILE, STATE_FILE, _SCORES, _PICTURE)
        require_unused(
            out, outputs, "Pass --resume to continue that fit, or choose another folder."
        )
    labels = labels.only(cfg.SFFSDA.LABELS.CLASSES).usable()
    if not labels.classes:
        raise UserError("No accepted image has a box. Label some with `fsda factory label`.")
    logger.info(
        f"Fitting the label head to {len(labels.samples)} images of {some_of(labels.classes)}."
    )
    batches = gan.to(cfg.MODEL.DEVICE).synthesize(labels.z(), labels.truncation)
    maps = [
        torch.cat(x) for x in zip(*(block_outputs(b.activations) for b in batches), strict=True)
    ]
    everything = torch.arange(len(labels.samples))
    folds = min(cfg.SFFSDA.HEAD.FOLDS, len(everything))
    held_outs = _folds(labels, folds) if folds > 1 else []
    inputs = {"labels": labels.digest(), "SEED": cfg.SEED, **cfg.SFFSDA.HEAD}
    state = TrainingState(out, inputs, "a fit's state", key="heads")
    head = HeadTrainer(cfg, gan, labels, maps, everything).train(state, len(held_outs))
    save_head(head, gan, labels.truncation, out / HEAD_FILE)

    found: dict[int, Instances] = {}
    for fold, held_out in enumerate(held_outs, start=1):
        logger.info(f"Fitting it again without fold {fold} of {folds}, to score it there.")
        members = everything[~torch.isin(everything, held_out)]
        head = HeadTrainer(cfg, gan, labels, maps, members).train(state, folds - fold)
        boxes = head.detect([level[held_out] for level in maps], cfg.SFFSDA.SYNTHESIS.SCORE_THRESH)
        found.update(zip(held_out.tolist(), boxes, strict=True))
    if found:
        _report(gan, labels, [found[index] for index in sorted(found)], folds, out)
    logger.info(f"Label head: {out / HEAD_FILE}")
    return out / HEAD_FILE


def best_overlaps(truth: Instances, found: Instances) -> tuple[Tensor, Tensor]:
    """For the true boxes and for the found ones: each one's best IoU with the other side's."""
    overlaps = pairwise_iou(truth.gt_boxes, found.pred_boxes)
    overlaps *= truth.gt_classes[:, None] == found.pred_classes
    overlaps = torch.nn.functional.pad(overlaps, (0, 1, 0, 1))  # either side may be empty
    return overlaps.amax(1)[:-1], overlaps.amax(0)[:-1]


def _folds(labels: LabelSet, count: int) -> list[Tensor]:
    """Dealt out by class, so that no fold takes all the images of one."""
    shown = [sorted({box.name for box in sample.boxes}) for sample in labels.samples]
    order = torch.tensor(sorted(range(len(shown)), key=shown.__getitem__))
    return [order[fold::count] for fold in range(count)]


def _report(gan: Gan, labels: LabelSet, found: Sequence[Instances], folds: int, out: Path) -> None:
    truth = labels.instances()
    of_truth, of_found = map(torch.cat, zip(*map(best_overlaps, truth, found), strict=True))
    classes = torch.cat([image.gt_classes for image in truth])
    scores = {
        "IoU": float(of_truth.mean()),
        **{f"IoU-{n}": float(of_truth[classes == i].mean()) for i, n in enumerate(labels.classes)},
        "boxes": len(of_truth),
        "missed": int((of_truth < 0.5).sum()),
        "false": int((of_found < 0.5).sum()),
        "folds": folds,
    }
    write_json(out / _SCORES, scores, indent=2)
    images = map(Image.fromarray, gan.render(labels.z(), labels.truncation))
    tiles = [
        draw_detections(*pair, labels.classes, 192) for pair in zip(images, found, strict=True)
    ]
    save_picture(picture_grid(tiles[:30], 5), out / _PICTURE)
    logger.info(
        f"Held-out IoU {scores['IoU']:.2f} over {folds} folds: of {scores['boxes']} boxes, "
        f"{scores['missed']} missed, and {scores['false']} false ones. See {out / _PICTURE}."
    )
    if 2 * scores["false"] > scores["boxes"]:
        logger.warning("Many boxes are false. Label more, or raise SFFSDA.SYNTHESIS.SCORE_THRESH.")
    if weak := [name for name in labels.classes if scores[f"IoU-{name}"] < _GOOD_IOU]:
        logger.warning(
            f"The IoU of {some_of(weak)} is below {_GOOD_IOU}. Label more images of them."
        )
