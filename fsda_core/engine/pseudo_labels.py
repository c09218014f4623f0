from collections.abc import Sequence

from detectron2.config import CfgNode

from ..data import Dataset
from ..data.classes import find_classes
from ..data.dataset import annotation
from ..errors import UserError, some_of
from ..evaluation import detect
from ..modeling import Detector


def pseudo_label(
    cfg: CfgNode, detector: Detector, datasets: Sequence[Dataset], classes: Sequence[str]
) -> Dataset:
    """The sets' images, model-labelled with the detector's confident boxes of `classes`."""
    name = some_of(dataset.name for dataset in datasets)
    threshold = cfg.DATASETS.PSEUDO_LABELS.SCORE_THRESH
    categories = find_classes(detector.classes, classes)
    images = [record for dataset in datasets for record in dataset.records]
    records, best = [], 0.0
    detections = detect(cfg, detector.for_prediction(threshold=0.0), images)
    for record, found in zip(images, detections, strict=True):
        boxes = []
        for corners, score, index in zip(
            found.pred_boxes.tensor.tolist(), found.scores.tolist(), found.pred_classes, strict=True
        ):
            if (category := categories[index]) is not None:
                best = max(best, score)
                boxes += [annotation(corners, category)] if score >= threshold else []
        records.append({**record, "annotations": boxes})
    if not any(record["annotations"] for record in records):
        raise UserError(
            f"The source detector finds nothing in {name} with a score of {threshold}; its best is "
            f"{best:.2f}. Label the shots, or lower DATASETS.PSEUDO_LABELS.SCORE_THRESH."
        )
    return Dataset(name, records, list(classes), list(range(1, len(classes) + 1)))
