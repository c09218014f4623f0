"""Using a saved detector: on images, or on test sets."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..checkpoint import read_checkpoint
from ..config.checks import warn_of_unread_keys
from ..data import Role, load_dataset
from ..data.classes import missing_classes
from ..errors import UserError, some_of
from ..evaluation import Scores, coco_results, detect, evaluate, load_test_set
from ..files import require_unused, write_json
from ..log import logger
from ..report import draw_detections, save_picture
from .predictor import Predictor


def predict(
    model: str | Path,
    images: str | Path,
    out: str | Path,
    threshold: float | None = None,
    size: int | None = None,
    overrides: Sequence[Any] = (),
) -> list[dict[str, Any]]:
    """
    Write `predictions.json`, in COCO's results format, and `pictures/` into `out`.

    Args:
        images: an image, a folder, or any other DATA. The further ones are :class:`Predictor`'s.

    Returns:
        The content of `predictions.json`.
    """
    out = Path(out).expanduser()
    require_unused(out, ["predictions.json", "pictures"], "Remove them or choose another folder.")
    predictor = Predictor(model, threshold, size, overrides)
    cfg, detector = predictor.cfg, predictor.detector
    dataset = load_dataset(images, Role.IMAGES, cfg)
    if dataset.classes:
        dataset.require_class_among(detector.classes, str(model))
        if unlisted := missing_classes(detector.classes, dataset.classes):
            logger.warning(
                f"{dataset.name} has no id for {some_of(unlisted)}: they are only drawn."
            )

    # Nothing is written until every image has been read, so that a failed run can be repeated.
    detections = list(detect(cfg, detector, dataset.records))
    root = dataset.folder()
    for record, found in zip(dataset.records, detections, strict=True):
        file = Path(os.path.abspath(record["file_name"])).relative_to(root)
        name = file if file.suffix == ".jpg" else f"{file}.jpg"  # a.png must not replace a.jpg
        picture = draw_detections(record, found, detector.classes)
        save_picture(picture, out / "pictures" / name)
    results = coco_results(dataset, detections, detector.classes)
    write_json(out / "predictions.json", results)
    logger.info(
        f"{len(results)} detections with a score above {predictor.threshold:g} in "
        f"{len(detections)} images, at {cfg.INPUT.MAX_SIZE_TEST} pixels: "
        f"{out / 'predictions.json'}, {out / 'pictures'}"
    )
    return results


def evaluate_checkpoint(cfg: CfgNode) -> dict[str, Scores]:
    """Score `MODEL.WEIGHTS` on `DATASETS.TEST`, in `eval/` so that a run's own record stays."""
    if not cfg.MODEL.WEIGHTS or not cfg.DATASETS.TEST:
        raise UserError("Evaluation needs MODEL.WEIGHTS FILE and DATASETS.TEST DATA.")
    warn_of_unread_keys(cfg)
    detector = read_checkpoint(cfg.MODEL.WEIGHTS).build(cfg)
    datasets = [load_test_set(name, cfg) for name in cfg.DATASETS.TEST]
    for dataset in datasets:
        dataset.require_class_among(detector.classes, cfg.MODEL.WEIGHTS)
    logger.info(f"Scoring {cfg.MODEL.WEIGHTS} at {cfg.INPUT.MAX_SIZE_TEST} pixels.")
    return evaluate(cfg, detector, datasets, Path(cfg.OUTPUT_DIR).expanduser() / "eval")
