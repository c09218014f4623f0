from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fsda_core.errors import UserError
from fsda_core.labelling import UNREVIEWED, LabelledImage, Labels

from ..stylegan2 import Gan
from .label_set import TWIN, LabelSet


class GeneratedImages:
    """The factory's label file as the page's store. Its pictures are drawn when asked for."""

    def __init__(self, path: Path, label_set: LabelSet, gan: Gan) -> None:
        self.path, self.label_set = path, label_set
        self._gans = {"image": gan, **({"twin": gan.twin} if gan.original else {})}
        self.views: Sequence[str] = list(self._gans)

    def read(self) -> Labels:
        labels = LabelSet.read(self.path) if self.path.exists() else self.label_set
        if labels.generator != self.label_set.generator:
            raise UserError(f"{self.path} now labels another generator's images. Put it back.")
        self.label_set = labels
        images = [
            LabelledImage(
                labels.name_of(s),
                labels.size,
                UNREVIEWED if s.status == TWIN else s.status,
                s.boxes,
            )
            for s in labels.samples
        ]
        return Labels(labels.classes, images)

    def write(self, labels: Labels) -> None:
        samples = [
            {"status": TWIN if image.status == UNREVIEWED else image.status, "boxes": image.boxes}
            for image in labels.images
        ]
        (edited := self.label_set.edited(labels.classes, samples)).write(self.path)
        self.label_set = edited

    def picture(self, view: str, index: int) -> np.ndarray:
        (image,) = self._gans[view].render(self.label_set.z()[[index]], self.label_set.truncation)
        return image
