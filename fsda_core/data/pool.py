from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from . import transforms
from .dataset import Record, training_scale
from .images import read_image
from .sample import Domain, Sample

# Decoding a large frame for each crop would take most of a step. So a step crops only this many
# frames, and each is used for this many steps.
_OPEN_FRAMES = 16
_SHARE_WITH_AN_OBJECT = 0.8
_ORDER_STREAM = 1


class ImagePool:
    """
    The training images of each domain, scaled to one long side and cached within a budget. Of a
    record with a `scale` it gives square crops of that side.
    """

    def __init__(
        self, records: Mapping[Domain, Sequence[Record]], long_side: int, cache_bytes: int
    ) -> None:
        self.records = records
        self.long_side = long_side
        self.files: list[str] = []  # those that this step has used
        self._free_bytes = cache_bytes
        self._cache: dict[tuple[Domain, int], Sample] = {}
        self._cropped = {d for d in records if any("scale" in record for record in records[d])}
        self._open: dict[tuple[Domain, int], tuple[int, Sample]] = {}
        self._seed = self._step = 0

    def begin_step(self, seed: int, step: int) -> None:
        self._seed, self._step, self.files = seed, step, []

    def draw(self, domain: Domain, rng: np.random.Generator) -> Sample:
        if domain in self._cropped:
            return self._from_open_frame(domain, int(rng.integers(_OPEN_FRAMES)), rng)
        return self.get(domain, int(rng.integers(len(self.records[domain]))))

    def in_order(self, domain: Domain, position: int, rng: np.random.Generator) -> Sample:
        """Each image once an epoch."""
        if domain in self._cropped:
            return self._from_open_frame(domain, position % _OPEN_FRAMES, rng)
        return self.get(domain, self._shuffled(domain, position))

    def get(self, domain: Domain, index: int) -> Sample:
        self.files.append(self.records[domain][index]["file_name"])
        if (domain, index) in self._cache:
            return self._cache[domain, index]
        sample = self._load(self.records[domain][index], domain)
        # Draws are uniform, so evicting one image for another would gain nothing.
        if sample.image.nbytes <= self._free_bytes:
            self._cache[domain, index] = sample
            self._free_bytes -= sample.image.nbytes
        return sample

    def _shuffled(self, domain: Domain, position: int) -> int:
        epoch, place = divmod(position, size := len(self.records[domain]))
        return int(_epoch_order(self._seed, domain, epoch, size)[place])

    def _from_open_frame(self, domain: Domain, slot: int, rng: np.random.Generator) -> Sample:
        turn = (self._step + slot) // _OPEN_FRAMES  # the slots move on one after another
        index = self._shuffled(domain, turn * _OPEN_FRAMES + slot)
        if self._open.get((domain, slot), [None])[0] != index:
            self._open[domain, slot] = index, self.get(domain, index)
        record, frame = self.records[domain][index], self._open[domain, slot][1]
        self.files.append(record["file_name"])
        if "scale" not in record:
            return frame
        room = np.maximum(np.array(frame.image.shape[1::-1]) - self.long_side, 0)
        corner = rng.random(2) * room
        if len(frame.boxes) and rng.random() < _SHARE_WITH_AN_OBJECT:
            centre = rng.choice(frame.boxes).reshape(2, 2).mean(0)
            corner = (centre - rng.uniform(0.1, 0.9, 2) * self.long_side).clip(0, room)
        return transforms.crop(frame, corner.round().astype(int), self.long_side)

    def _load(self, record: Record, domain: Domain) -> Sample:
        original, scale = (
            np.array([record["width"], record["height"]]),
            training_scale(record, self.long_side),
        )
        size = np.maximum(1, np.round(original * scale)).astype(int)
        boxes = np.array([box["bbox"] for box in record["annotations"]]).reshape(-1, 4)
        sample = Sample(
            image=transforms.resized(read_image(record, scale), *size.tolist()),
            boxes=boxes * np.tile(size / original, 2),
            classes=np.array([box["category_id"] for box in record["annotations"]], np.int64),
            domains=np.full(len(boxes), domain, np.int64),
        )
        whole = np.array([[0.0, 0.0, *size]])
        return replace(sample, open_areas=whole) if domain == Domain.TARGET else sample


@lru_cache(maxsize=8)
def _epoch_order(seed: int, domain: Domain, epoch: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, _ORDER_STREAM, domain, epoch]).permutation(size)
