from collections.abc import Iterator, Sequence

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


def detect(cfg: CfgNode, detector: nn.Module, records: Sequence[Record]) -> Iterator[Instances]:
    """Each record's detections, on the CPU. The steps are those of `DefaultPredictor`."""
    resize = ResizeShortestEdge(cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
    with inference_context(detector):
        # Drawn on a terminal only, not into a log.
        for record in tqdm(records, "detecting", unit="image", leave=False, disable=None):
            original = read_image(record["file_name"])
            scaling = resize.get_transform(original)
            scaling.new_h, scaling.new_w = max(scaling.new_h, 1), max(scaling.new_w, 1)
            image = torch.from_numpy(np.array(scaling.apply_image(original))).permute(2, 0, 1)
            inputs = {"image": image, "height": record["height"], "width": record["width"]}
            with torch.no_grad():
                instances = detector([inputs])[0]["instances"]
            yield instances.to("cpu")
