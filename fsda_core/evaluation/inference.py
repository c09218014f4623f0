from collections.abc import Iterator, Sequence

import numpy as np
from detectron2.config import CfgNode
from detectron2.structures import Instances

from .. import inference
from ..data.dataset import Record
from ..modeling import Detector


def detect(cfg: CfgNode, detector: Detector, records: Sequence[Record]) -> Iterator[Instances]:
    return iter(inference.detect_records(detector, records))


def detect_image(cfg: CfgNode, detector: Detector, image: np.ndarray) -> Instances:
    return inference.detect_image(detector, image)
