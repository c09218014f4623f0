"""How well an adapted generator's images, and the label head's boxes, agree with the twins."""

import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances, pairwise_iou
from torch.nn import functional as F

from fsda_core.checkpoint import read_checkpoint
from fsda_core.data import Dataset
from fsda_core.errors import UserError
from fsda_core.evaluation import coco_scores
from fsda_core.teaching import CloseUps, Labeller

from .label_head import LabelHead
from .label_head.head import block_outputs
from .stylegan2 import Gan

_STREAM = 4  # of latents; neither the labelled nor the synthesized ones


def twin_agreement(cfg: CfgNode, gan: Gan, head: LabelHead | None = None) -> dict[str, float]:
    """
    Against the confident boxes that the detector in `MODEL.WEIGHTS` finds in the twins:

    - `box IoU`: the mean IoU of its best box in the adapted image, 0 where it finds none. This
      needs a detector that knows both looks.
    - `label head AP50`: of the head's boxes, at the threshold of synthesis.
    """
    truncation = gan.truncation_under(cfg)
    z = gan.latents(cfg.SFFSDA.METRICS.SAMPLES, cfg.SEED, _STREAM)
    twins = list(gan.twin.render(z, truncation))
    labeller = CloseUps(read_checkpoint(cfg.MODEL.WEIGHTS).build(cfg), twins)
    truth = list(labeller.label(twins, cfg.SFFSDA.LABELS.SCORE_THRESH))
    if not any(map(len, truth)):
        raise UserError(f"{cfg.MODEL.WEIGHTS} finds nothing in the twins to compare with.")

    overlaps = []
    for after, before in zip(labeller.find(gan.render(z, truncation)), truth, strict=True):
        best = after.pred_boxes[: len(before)]
        overlaps.append(F.pad(pairwise_iou(before.pred_boxes, best), (0, 1)).amax(1))
    scores = {"box IoU": float(torch.cat(overlaps).mean())}
    if head is not None:
        threshold, batches = cfg.SFFSDA.SYNTHESIS.SCORE_THRESH, gan.synthesize(z, truncation)
        found = [x for b in batches for x in head.detect(block_outputs(b.activations), threshold)]
        by_class = coco_scores(_as_dataset(truth, labeller), found, head.classes, 100)
        known = [by_class[key] for name in head.classes if (key := f"AP50-{name}") in by_class]
        scores["label head AP50"] = float(torch.tensor(known).mean())
    return scores


def _as_dataset(labels: list[Instances], labeller: Labeller) -> Dataset:
    classes, records = labeller.classes, []
    for found in labels:
        boxes = labeller.annotations(found, classes)
        height, width = found.image_size
        records.append({"file_name": "", "width": width, "height": height, "annotations": boxes})
    return Dataset("the twins", records, classes, list(range(len(classes))))
