from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from .dataset import Record
from .images import read_image
from .sample import Domain, Sample


class ImagePool:
    """The training images of each domain, scaled to one long side and cached within a budget."""

    def __init__(
        self, records: Mapping[Domain, Sequence[Record]], long_side: int, cache_bytes: int
    ) -> None:
        self.records = records
        self.long_side = long_side
        self._free_bytes = cache_bytes
        self._cache: dict[tuple[Domain, int], Sample] = {}

    def draw(self, domain: Domain, rng: np.random.Generator) -> Sample:
        return self.get(domain, int(rng.integers(len(self.records[domain]))))

    def get(self, domain: Domain, index: int) -> Sample:
        if (domain, index) in self._cache:
            return self._cache[domain, index]
        sample = self._load(self.records[domain][index], domain)
        # Draws are uniform, so evicting one image for another would gain nothing.
        if sample.image.nbytes <= self._free_bytes:
            self._cache[domain, index] = sample
            self._free_bytes -= sample.image.nbytes
        return sample

    def _load(self, record: Record, domain: Domain) -> Sample:
        original = np.array([record["width"], record["height"]])
        width, height = np.maximum(1, np.round(original * self.long_side / original.max()))
        image = Image.fromarray(read_image(record["file_name"]))
        # The filter of Detectron2's ResizeShortestEdge, which scales the images at inference.
        image = image.resize((int(width), int(height)), Image.Resampling.BILINEAR)
        boxes = np.array([box["bbox"] for box in record["annotations"]]).reshape(-1, 4)
        return Sample(
            image=np.asarray(image),
            boxes=boxes * np.tile([width, height] / original, 2),
            classes=np.array([box["category_id"] for box in record["annotations"]], np.int64),
            domains=np.full(len(boxes), domain, np.int64),
        )
