from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.structures import Instances

from ..checkpoint import read_checkpoint
from ..data import Role, load_dataset
from ..data.images import read_image
from ..errors import UserError
from ..inference import detect_image


class Predictor:
    """
    A saved detector as `fsda predict` runs it: with one box for each object.

    Args:
        threshold: the lowest score to report; by default the model's recommended one, or 0.25.
        size: the long side to scale images to or, if the model has tiles, a tile's side. By default
            the model's own.
        overrides: `KEY VALUE` pairs, such as those of `INPUT.PIXELS`.
        for_scoring: give the detections that `fsda train --eval-only` scores instead.
    """

    def __init__(
        self,
        model: str | Path,
        threshold: float | None = None,
        size: int | None = None,
        overrides: Sequence[Any] = (),
        for_scoring: bool = False,
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise UserError(f"The threshold must be from 0 to 1, not {threshold:g}.")
        if for_scoring and threshold is not None:
            raise UserError("--for-scoring has a threshold of its own. Leave out --threshold.")
        checkpoint = read_checkpoint(model)
        self.threshold = checkpoint.threshold if threshold is None else threshold
        self.cfg = cfg = checkpoint.config(overrides)
        if size is not None:
            # Tiles keep the scale that the model was trained at, whatever their size.
            tiled = ["INPUT.MAX_SIZE_TEST", cfg.INPUT.MAX_SIZE_TEST, "INPUT.MAX_SIZE_TRAIN", size]
            sized = tiled if cfg.INPUT.TILES.FRAME else ["INPUT.MAX_SIZE_TEST", size]
            self.cfg = checkpoint.config([*overrides, *sized])
        detector = checkpoint.build(self.cfg)
        if not for_scoring:
            detector = detector.for_prediction(self.threshold)
        if "TEST.DETECTIONS_PER_IMAGE" in overrides:
            most = cfg.TEST.DETECTIONS_PER_IMAGE
            detector.selection = replace(detector.selection, max_detections=most)
        self.detector = detector.folded()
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
        return detect_image(self.detector, image)
