"""Labellers that look at an image smaller or mirrored, and give boxes in its own pixels."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch
from detectron2.structures import Instances
from torchvision.ops import nms

from ..data.collage import PADDING_GREY
from ..modeling import Detector
from .labeller import DetectorLabeller, Labeller

_MARGINS = (0.0, 0.25, 0.5, 1.0, 1.5)
_TRIAL_IMAGES = 16
_FAINTEST_SCORE = 0.05
_SAME_OBJECT_IOU = 0.7


class View(Labeller):
    """`margin` is the grey border on each side, as a share of the image."""

    def __init__(self, labeller: Labeller, margin: float = 0.0, mirrored: bool = False) -> None:
        self.labeller, self.classes = labeller, labeller.classes
        self.margin, self.mirrored = margin, mirrored

    def find(self, images: Iterable[np.ndarray]) -> Iterator[Instances]:
        frames = deque[tuple[int, int, int, int]]()  # the labeller reads a batch ahead

        def framed(image: np.ndarray) -> np.ndarray:
            height, width = image.shape[:2]
            top, left = round(self.margin * height), round(self.margin * width)
            frames.append((top, left, height, width))
            borders = (top, top), (left, left), (0, 0)
            shown = image[:, ::-1] if self.mirrored else image
            return np.pad(shown, borders, constant_values=PADDING_GREY)

        for found in self.labeller.find(map(framed, images)):
            top, left, height, width = frames.popleft()
            boxes = found.pred_boxes
            boxes.tensor -= torch.tensor([left, top] * 2)
            whole = boxes.area()
            boxes.clip((height, width))
            inside = (boxes.area() > whole / 2) & boxes.nonempty(threshold=1)
            if self.mirrored:
                boxes.tensor[:, ::2] = width - boxes.tensor[:, [2, 0]]
            yield Instances((height, width), **found.get_fields())[inside]


class CloseUps(Labeller):
    """
    For images whose objects may be larger than any that the detector has seen, as generated ones
    are. It takes the margin with which it is surest of the first few `trial` images. Each object
    gets one box, whatever other class it resembles.
    """

    def __init__(self, detector: Detector, trial: Iterable[np.ndarray]) -> None:
        self.classes = detector.classes
        self._plain = DetectorLabeller(detector.folded().for_prediction(_FAINTEST_SCORE))
        first = list(islice(trial, _TRIAL_IMAGES))

        def sureness(margin: float) -> float:
            return sum(float(x.scores.square().sum()) for x in self._find_with(margin, first))

        self.margin = max(_MARGINS, key=sureness)

    def find(self, images: Iterable[np.ndarray]) -> Iterator[Instances]:
        return self._find_with(self.margin, images)

    def _find_with(self, margin: float, images: Iterable[np.ndarray]) -> Iterator[Instances]:
        for found in View(self._plain, margin).find(images):
            yield found[nms(found.pred_boxes.tensor, found.scores, _SAME_OBJECT_IOU)]
