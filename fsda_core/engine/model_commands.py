"""The commands that only run a saved detector: `fsda predict` and `fsda train --eval-only`."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.structures import Instances
from PIL import Image

from ..checkpoint import read_checkpoint
from ..config.checks import warn_of_unread_keys
from ..data import Role, load_dataset
from ..data.classes import missing_classes
from ..data.dataset import Record
from ..errors import UserError, some_of
from ..evaluation import Scores, coco_results, evaluate, load_test_set
from ..files import locked, require_new, require_unused, write_json
from ..inference import detect_records
from ..log import logger
from ..modeling import detector_type
from ..report import draw_detections, save_picture
from .predictor import Predictor

_PREDICTIONS, _PICTURES = "predictions.json", "pictures"


def predict(
    model: str | Path,
    images: str | Path,
    out: str | Path,
    threshold: float | None = None,
    size: int | None = None,
    overrides: Sequence[Any] = (),
    for_scoring: bool = False,
) -> list[dict[str, Any]]:
    """
    Write `predictions.json`, in COCO's results format, and `pictures/` into `out`.

    Args:
        images: an image, a folder, or any other DATA. The further ones are :class:`Predictor`'s.

    Returns:
        The content of `predictions.json`.
    """
    out = Path(out).expanduser()
    with locked(out), _all_or_nothing(out) as folder:
        predictor = Predictor(model, threshold, size, overrides, for_scoring)
        role = Role.TEST if for_scoring else Role.IMAGES  # which decides the split
        detector, dataset = predictor.detector, load_dataset(images, role, predictor.cfg)
        if dataset.classes:
            dataset.require_class_among(detector.classes, str(model))
            if unlisted := missing_classes(detector.classes, dataset.classes):
                logger.warning(
                    f"{dataset.name} has no id for {some_of(unlisted)}: they are only drawn."
                )
        root = dataset.folder()

        def draw(record: Record, image: np.ndarray, found: Instances) -> None:
            file = Path(os.path.abspath(record["file_name"])).relative_to(root)
            name = file if file.suffix == ".jpg" else f"{file}.jpg"  # a.png must not replace a.jpg
            shown = found[found.scores > predictor.threshold]
            picture = draw_detections(Image.fromarray(image), shown, detector.classes)
            save_picture(picture, folder / _PICTURES / name)

        detections = detect_records(detector, dataset.records, draw)
        results = coco_results(dataset, detections, detector.classes)
        write_json(folder / _PREDICTIONS, results)
    logger.info(
        f"{len(results)} detections with a score above {detector.selection.threshold:g} in "
        f"{len(detections)} images, {detector.resizing}: {out / _PREDICTIONS}, {out / _PICTURES}"
    )
    return results


@contextmanager
def _all_or_nothing(out: Path) -> Iterator[Path]:
    """A hidden folder for the results, so that a run that fails or is killed can be repeated."""
    folder = out / ".unfinished"

    def discard() -> None:
        if (folder / _PREDICTIONS).exists() and not (folder / _PICTURES).exists():
            shutil.rmtree(out / _PICTURES, ignore_errors=True)  # stopped between the two moves
        shutil.rmtree(folder, ignore_errors=True)

    discard()
    require_unused(out, [_PREDICTIONS, _PICTURES], "Remove them or choose another folder.")
    with suppress(OSError):
        (out / _PICTURES).rmdir()
    require_new(out / _PICTURES)
    try:
        yield folder
        for name in (_PICTURES, _PREDICTIONS):
            (folder / name).replace(out / name)
    finally:
        discard()


def evaluate_checkpoint(cfg: CfgNode) -> dict[str, Scores]:
    """Score `MODEL.WEIGHTS` on `DATASETS.TEST`, in `eval/` so that a run's own record stays."""
    if not cfg.MODEL.WEIGHTS or not cfg.DATASETS.TEST:
        raise UserError("Evaluation needs MODEL.WEIGHTS FILE and DATASETS.TEST DATA.")
    warn_of_unread_keys(cfg, detector_type(cfg).CONFIG_KEYS)
    detector = read_checkpoint(cfg.MODEL.WEIGHTS).build(cfg)
    datasets = [load_test_set(name, cfg) for name in cfg.DATASETS.TEST]
    for dataset in datasets:
        dataset.require_class_among(detector.classes, cfg.MODEL.WEIGHTS)
    logger.info(f"Scoring {cfg.MODEL.WEIGHTS} on images {detector.resizing}.")
    return evaluate(cfg, detector, datasets, Path(cfg.OUTPUT_DIR).expanduser() / "eval")
