"""The teacher of the unlabelled images: several detectors' vote, with thresholds from the shots."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ..data import Dataset
from ..data.classes import find_classes
from ..data.dataset import Record, objects
from ..data.images import read_image
from ..evidence.matches import ClassMatches, match
from ..evidence.threshold import good_thresholds
from ..log import logger
from ..modeling import Detector
from .labeller import DetectorLabeller, Labeller
from .topic import on_topic
from .views import View
from .voting import Vote

_FAINTEST_SCORE = 0.02
_USUAL_THRESHOLD = 0.4
_LOWEST_THRESHOLD, _HIGHEST_THRESHOLD, _MARGIN = 0.25, 0.6, 0.05
_BOXES_TO_CALIBRATE = 10


def fused_teacher(detectors: Sequence[Detector]) -> Labeller:
    """Each votes on the image and on its mirror. Detectors of two kinds err differently."""
    voters = []
    for detector in detectors:
        detector = detector.folded()
        detector.selection = replace(detector.selection, threshold=_FAINTEST_SCORE)
        voters += [View(DetectorLabeller(detector), mirrored=way) for way in (False, True)]
    return Vote(voters)


def calibrate(teacher: Labeller, shots: Sequence[Dataset]) -> Tensor:
    """
    A threshold for each of the teacher's classes, just above its false boxes on the shots. Its
    true ones say little, since it has trained on them. A class with few boxes takes that of all.
    """
    matches: dict[int, list[ClassMatches]] = {}
    for dataset in (dataset for dataset in shots if dataset.scored_counts()):
        places = find_classes(teacher.classes, dataset.classes)
        theirs = torch.tensor([-1 if place is None else place for place in places])
        finds = list(teacher.find(map(read_image, dataset.records)))
        for found in finds:
            found.pred_classes = theirs[found.pred_classes]
        for name, own in match(dataset, [x[x.pred_classes >= 0] for x in finds]).items():
            if (place := dataset.classes.index(name)) in places:
                matches.setdefault(places.index(place), []).append(own)

    def best(classes: Sequence[ClassMatches], otherwise: float) -> float:
        good = good_thresholds(classes) if _boxes(classes) else []
        return good[0] + _MARGIN if good else otherwise

    pooled = best([one for own in matches.values() for one in own], _USUAL_THRESHOLD)
    thresholds = torch.full((len(teacher.classes),), pooled)
    for index, of_class in matches.items():
        if _boxes(of_class) >= _BOXES_TO_CALIBRATE:
            thresholds[index] = best(of_class, pooled)
    return thresholds.clamp(_LOWEST_THRESHOLD, _HIGHEST_THRESHOLD)


def teach(
    cfg: CfgNode,
    detectors: Sequence[Detector],
    images: Sequence[Record],
    shots: Sequence[Dataset],
    source: Sequence[Dataset],
    classes: Sequence[str],
) -> dict[int, list[Record]]:
    """
    The annotations of `classes` for each of `images` that is worth training on, by its index. What
    the teacher is unsure of is a crowd, which is neither object nor background.
    """
    teacher, settings = fused_teacher(detectors), cfg.TEACHER
    thresholds = torch.full((len(teacher.classes),), settings.SCORE_THRESH)
    if not settings.SCORE_THRESH:
        thresholds = calibrate(teacher, shots)
    named = zip(teacher.classes, thresholds.tolist(), strict=True)
    listed = ", ".join(f"{name} {value:.2f}" for name, value in named if name in classes)
    logger.info(f"The teacher's thresholds: {listed}.")

    fitting = list(range(len(images)))
    if settings.DROP_OFF_TOPIC:
        fitting = list(compress(fitting, on_topic(detectors[0], images, shots, source)))
    doubt = settings.DOUBT_FACTOR * thresholds
    records = teacher.label_records([images[i] for i in fitting], classes, thresholds, doubt)
    labels = {i: r["annotations"] for i, r in zip(fitting, records, strict=True) if objects(r)}
    logger.info(
        f"The teacher labels {len(labels)} of {len(images)} images. Left out: "
        f"{len(images) - len(fitting)} that look like neither the shots nor the source, and "
        f"{len(fitting) - len(labels)} in which it is sure of nothing."
    )
    return labels


def _boxes(classes: Sequence[ClassMatches]) -> int:
    return sum(int(own.truths.sum()) for own in classes)
