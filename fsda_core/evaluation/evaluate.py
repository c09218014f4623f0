from collections.abc import Sequence
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..data import Dataset, Role, load_dataset
from ..data.classes import missing_classes
from ..errors import UserError, some_of
from ..files import write_json
from ..inference import detect_records
from ..log import logger
from ..modeling import Detector
from .coco import Scores, coco_results, coco_scores
from .voc import all_point_scores, voc07_scores

DETECTIONS = "coco_instances_results.json"


def load_test_set(data: str, cfg: CfgNode | None = None) -> Dataset:
    dataset = load_dataset(data, Role.TEST, cfg)
    dataset.require_boxes("A test set needs labels: see docs/data.md.")
    if not dataset.scored_counts():
        raise UserError(f"All boxes in {dataset.name} are marked difficult, so none can be scored.")
    return dataset


def evaluate(
    cfg: CfgNode, detector: Detector, datasets: Sequence[Dataset], folder: Path
) -> dict[str, Scores]:
    """
    Score a detector on each set. Its detections and scores go to a folder of the set's name.

    The processes of a run all call this, and share the images. Only the first gets the scores.
    """
    results: dict[str, Scores] = {}
    cap = cfg.TEST.DETECTIONS_PER_IMAGE
    for dataset in datasets:
        _warn_of_lost_boxes(dataset, detector.classes, cap)
        processes = comm.get_world_size()
        own = dataset.records[comm.get_rank() :: processes]
        shards = comm.gather(detect_records(detector, own))
        if not comm.is_main_process():
            continue
        detections = [shards[i % processes][i // processes] for i in range(len(dataset.records))]
        scores = coco_scores(dataset, detections, detector.classes, cap)
        scores |= voc07_scores(dataset, detections, detector.classes)
        if cfg.TEST.ALL_POINT_AP50:
            scores |= all_point_scores(dataset, detections, detector.classes)
        name = results_file(folder, dataset).parent.name
        while name in results:
            name += f"-{len(results) + 1}"
        results[name] = scores
        found = coco_results(dataset, detections, detector.classes)
        write_json(folder / name / DETECTIONS, found)
        write_json(folder / name / "scores.json", scores, indent=2)
        figures = "  ".join(f"{key} {value:.2f}" for key, value in scores.items() if "-" not in key)
        logger.info(f"{name}: {figures}  (up to {cap} detections an image)")
    return results


def results_file(folder: Path, dataset: Dataset) -> Path:
    """Where :func:`evaluate` leaves the detections of its first set."""
    return folder / Path(dataset.name.partition("::")[0]).absolute().stem / DETECTIONS


def _warn_of_lost_boxes(dataset: Dataset, classes: Sequence[str], cap: int) -> None:
    if unknown := missing_classes(list(dataset.box_counts()), classes):
        logger.warning(f"The detector lacks {some_of(unknown)} of {dataset.name}: they score 0.")
    if (most := dataset.most_boxes()) > cap:
        logger.warning(
            f"An image of {dataset.name} has {most} boxes, and only {cap} can be found. "
            "Raise TEST.DETECTIONS_PER_IMAGE."
        )
