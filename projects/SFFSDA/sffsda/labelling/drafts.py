"""Choosing the images to label, and filling in what the source detector sees in their twins."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from detectron2.config import CfgNode
from detectron2.structures import Instances, pairwise_iou

from fsda_core.data.classes import find_classes, merge_classes
from fsda_core.labelling import DRAFT, Box
from fsda_core.log import logger
from fsda_core.modeling import Detector
from fsda_core.teaching import CloseUps, DetectorLabeller, View

from ..stylegan2 import Gan
from .label_set import LabelledLatent, LabelSet

_STREAM = 1  # of latents; synthesis draws others
_CANDIDATES_PER_SAMPLE, _FEWEST_CANDIDATES = 4, 100
# A class that fewer of the twins show beyond dispute is taken for the detector's mistake.
_MIN_CLASS_SHARE = 0.05
_RIVAL_IOU, _RIVAL_SCORE = 0.5, 0.1


def draft_labels(
    cfg: CfgNode, gan: Gan, detector: Detector | None, count: int, status: str = DRAFT
) -> LabelSet:
    """
    Up to `count` samples, of which the first few already cover the classes. Images in which the
    detector is sure of nothing, or seems mistaken, come last, and only as drafts.
    """
    settings, truncation = cfg.SFFSDA.LABELS, gan.truncation_under(cfg)
    classes = merge_classes(settings.CLASSES or (detector.classes if detector else []))
    blank = LabelSet(gan.fingerprint(), gan.size, truncation, classes, [])
    z = gan.latents(max(_FEWEST_CANDIDATES, _CANDIDATES_PER_SAMPLE * count), cfg.SEED, _STREAM)
    if detector is None:
        return replace(blank, samples=[LabelledLatent(latent) for latent in z[:count].tolist()])

    logger.info(f"Running the source detector on {len(z)} twins.")
    twins = list(gan.twin.render(z, truncation))
    labeller = CloseUps(detector, twins)
    found = list(labeller.label(twins, settings.SCORE_THRESH, doubt=settings.SCORE_THRESH / 2))
    names = [None if i is None else classes[i] for i in find_classes(detector.classes, classes)]
    confident = [x[~x.ignored] for x in found]
    boxes = [_boxes(x, names) for x in confident]
    shown = Counter(name for image in boxes for name in {box.name for box in image})
    # It takes a share of a generator's cars for horses, but then seldom without a thought of cars.
    with_alternatives = View(DetectorLabeller(detector), labeller.margin)
    undisputed = map(_undisputed, confident, with_alternatives.find(twins))
    counts = Counter(index for x in undisputed for index in x.pred_classes.unique().tolist())
    mistaken = {
        index
        for index, name in enumerate(names)
        if counts[index] < _MIN_CLASS_SHARE * len(z) and not (settings.CLASSES and name)
    }

    # Turn by turn from each class, rarest first. Images of other classes alone take a turn too,
    # so that the label head learns what is not one of its objects.
    by_class: dict[str | None, list[int]] = defaultdict(list)
    unsure: list[int] = []
    for index in sorted(range(len(z)), key=lambda i: -_sureness(found[i])):
        # Without its mistaken box an image would teach that object as background.
        seen = confident[index].pred_classes.tolist()
        sure = bool(seen) and mistaken.isdisjoint(seen)
        rarest = min((box.name for box in boxes[index]), key=shown.__getitem__, default=None)
        (by_class[rarest] if sure else unsure).append(index)
    turns = sorted(by_class, key=lambda name: (name is None, len(by_class[name])))
    # The surer half in the order drawn: the very surest would all look alike.
    queues = [sorted(q[: len(q) // 2]) + q[len(q) // 2 :] for q in map(by_class.get, turns) if q]
    order = [i for i in chain(*zip_longest(*queues), unsure * (status == DRAFT)) if i is not None]
    samples = [LabelledLatent(z[i].tolist(), status, boxes[i]) for i in order[:count]]
    return replace(blank, samples=samples)


def _boxes(found: Instances, names: Sequence[str | None]) -> list[Box]:
    corners = found.pred_boxes.tensor.double().round(decimals=2).tolist()
    named = zip((names[index] for index in found.pred_classes), corners, strict=True)
    return [Box(name, *box) for name, box in named if name is not None]


def _undisputed(found: Instances, rivals: Instances) -> Instances:
    """Those of `found` that the detector does not also take for another class."""
    disputes = pairwise_iou(found.pred_boxes, rivals.pred_boxes) > _RIVAL_IOU
    disputes &= found.pred_classes[:, None] != rivals.pred_classes
    return found[~(disputes & (rivals.scores > _RIVAL_SCORE)).any(1)]


def _sureness(found: Instances) -> float:
    return float(found.scores.mean()) if len(found) else 0.0
