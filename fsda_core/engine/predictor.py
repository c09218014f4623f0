from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.structures import Instances

from ..checkpoint import read_checkpoint
from ..data import Role, load_dataset
from ..data.images import read_image
from ..errors import UserError
from ..evaluation import detect_image
from ..modeling.fusion import fold_batch_norms


class Predictor:
    """
    A saved detector as `fsda predict` runs it: with one box for each object.

    Args:
        threshold: the lowest score to report; by default the model's recommended one, or 0.25.
        size: the long side to scale images to; by default the model's own.
        overrides: `KEY VALUE` pairs, such as those of `INPUT.PIXELS`.
    """

    def __init__(
        self,
        model: str | Path,
        threshold: float | None = None,
        size: int | None = None,
        overrides: Sequence[Any] = (),
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise UserError(f"The threshold must be from 0 to 1, not {threshold:g}.")
        checkpoint = read_checkpoint(model)
        self.threshold = checkpoint.threshold if threshold is None else threshold
        sized = [] if size is None else ["INPUT.MAX_SIZE_TEST", size]
        self.cfg = checkpoint.config([*overrides, *sized])
        self.detector = fold_batch_norms(checkpoint.build(self.cfg).for_prediction(self.threshold))
        self.classes = self.detector.classes

    def __call__(self, image: str | Path | np.ndarray) -> Instances:
        """
        The `pred_boxes`, `scores` and `pred_classes` of an image file or of `[H,W,3]` RGB bytes,
        best first. The last index :attr:`classes`.
        """
        if isinstance(image, str | Path):
            record, *others = load_dataset(image, Role.IMAGES, self.cfg).records
            if others:
                raise UserError(f"{image} holds several images. Give one, or call `predict`.")
            image = read_image(record)
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise UserError(
                f"An image must be [height, width, 3] uint8 RGB, not {list(image.shape)} "
                f"{image.dtype}. Convert it, or give its file."
            )
        return detect_image(self.cfg, self.detector, np.ascontiguousarray(image))
