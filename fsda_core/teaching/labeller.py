import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from detectron2.structures import Instances
from torch import Tensor
from tqdm import tqdm

from ..data.classes import find_classes
from ..data.dataset import Record, annotation
from ..data.images import read_image
from ..inference import Resizing, detect
from ..modeling import Detector


class Labeller(ABC):
    """Turns `[H,W,3]` uint8 RGB images, of any sizes, into boxes and ignored regions."""

    classes: list[str]

    @abstractmethod
    def find(self, images: Iterable[np.ndarray]) -> Iterator[Instances]:
        """Each image's `pred_boxes` in its own pixels, `scores` and `pred_classes`, on the CPU."""

    def label(
        self,
        images: Iterable[np.ndarray],
        threshold: float | Tensor,
        doubt: float | Tensor = math.inf,
    ) -> Iterator[Instances]:
        """
        The finds that score at least `threshold`. Those from `doubt` up to it come too, and are
        marked `ignored`: they are to be taught neither as objects nor as background. Both
        may have a value for each class.
        """
        sure, unsure = (torch.as_tensor(x).expand(len(self.classes)) for x in (threshold, doubt))
        for found in self.find(images):
            kept = found[found.scores >= sure.minimum(unsure)[found.pred_classes]]
            kept.ignored = kept.scores < sure[kept.pred_classes]
            yield kept

    def label_records(
        self,
        records: Sequence[Record],
        classes: Sequence[str],
        threshold: float | Tensor,
        doubt: float | Tensor = math.inf,
    ) -> list[Record]:
        """With its labels of `classes` in the place of their own. Ignored regions are crowds."""
        labels = self.label(map(read_image, records), threshold, doubt)
        shown = tqdm(labels, "labelling", len(records), unit="image", leave=False, disable=None)
        return [
            {**record, "annotations": self.annotations(found, classes)}
            for record, found in zip(records, shown, strict=True)
        ]

    def annotations(self, labels: Instances, classes: Sequence[str]) -> list[Record]:
        """One result of :meth:`label`, without the boxes that are not of `classes`."""
        places = find_classes(self.classes, classes)
        corners = labels.pred_boxes.tensor.double().round(decimals=2).tolist()
        rows = zip(corners, labels.pred_classes.tolist(), labels.ignored.tolist(), strict=True)
        return [
            annotation(box, category, crowd=ignored)
            for box, index, ignored in rows
            if (category := places[index]) is not None and box[0] < box[2] and box[1] < box[3]
        ]


class DetectorLabeller(Labeller):
    """
    A detector as it is, so usually its `for_prediction` view. It is not copied, and may go on
    learning. `resizing` takes the place of its own.
    """

    def __init__(self, detector: Detector, resizing: Resizing | None = None) -> None:
        self.detector, self.classes, self.resizing = detector, detector.classes, resizing

    def find(self, images: Iterable[np.ndarray]) -> Iterator[Instances]:
        return detect(self.detector, images, self.resizing)
