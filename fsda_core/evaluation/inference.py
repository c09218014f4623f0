from collections.abc import Iterator, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.evaluation import inference_context
from detectron2.structures import Instances
from torch import nn
from tqdm import tqdm

from ..data.dataset import Record
from ..data.images import read_image
from ..modeling.fusion import fold_batch_norms
from .tiles import detect_by_tiles


def detect(cfg: CfgNode, detector: nn.Module, records: Sequence[Record]) -> Iterator[Instances]:
    detector = fold_batch_norms(detector)
    # Drawn on a terminal only, not into a log.
    for record in tqdm(records, "detecting", unit="image", leave=False, disable=None):
        yield detect_image(cfg, detector, read_image(record))


def detect_image(cfg: CfgNode, detector: nn.Module, image: np.ndarray) -> Instances:
    """A `[H,W,3]` RGB image's detections, on the CPU. Without tiles, as by `DefaultPredictor`."""
    if cfg.INPUT.TILES.FRAME:
        return detect_by_tiles(cfg, lambda tile: _run(detector, tile, *tile.shape[:2]), image)
    height, width = image.shape[:2]
    if cfg.INPUT.MIN_SIZE_TEST:  # SSD scales for itself
        resize = ResizeShortestEdge(cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
        scaling = resize.get_transform(image)
        scaling.new_h, scaling.new_w = max(scaling.new_h, 1), max(scaling.new_w, 1)
        image = scaling.apply_image(image)
    return _run(detector, image, height, width)


def _run(detector: nn.Module, image: np.ndarray, height: int, width: int) -> Instances:
    inputs = {"image": torch.tensor(image).permute(2, 0, 1), "height": height, "width": width}
    # Switching modes visits every module, which costs a tenth of a small detector's time.
    with inference_context(detector) if detector.training else nullcontext(), torch.no_grad():
        return detector([inputs])[0]["instances"].to("cpu")
