from collections.abc import Sequence

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

from fsda_core.data import Dataset
from fsda_core.data.images import read_image

from .gan import Gan


class RealImages:
    """Random crops of a set's images, in a generator's shape. Labels are never looked at."""

    def __init__(self, dataset: Dataset, gan: Gan, settings: CfgNode, cache_mb: int) -> None:
        self.records = dataset.records
        self.size, self.margin = np.array(gan.size), gan.margin
        self.cut = gan.cut
        self.scales: Sequence[float] = settings.CROP_SCALE
        self.mirror: bool = settings.MIRROR
        self.last_files: list[str] = []  # of the last batch
        self._free_bytes = cache_mb * 2**20
        self._cache: dict[int, Image.Image] = {}

    def crop(self, index: int, rng: np.random.Generator) -> np.ndarray:
        """`[H,W,3]` uint8. Its share of the largest crop that fits is drawn from `CROP_SCALE`."""
        image = self._image(index)
        window = self.size * min(image.size / self.size) * np.exp(rng.uniform(*np.log(self.scales)))
        corner = rng.random(2) * (image.size - window).clip(min=0)
        box = (*corner, *np.minimum(corner + window, image.size))
        crop = np.asarray(image.resize(tuple(self.size), Image.Resampling.BICUBIC, box))
        return crop[:, ::-1] if self.mirror and rng.random() < 0.5 else crop

    def batch(self, count: int, rng: np.random.Generator) -> Tensor:
        """`[count,3,R,R]` from -1 to 1, with the generator's black bars."""
        indices = rng.integers(len(self.records), size=count)
        self.last_files = [self.records[index]["file_name"] for index in indices]
        crops = [self.crop(index, rng) for index in indices]
        return F.pad(_to_tensor(crops), (0, 0, self.margin, self.margin), value=-1.0)

    def with_bars(self, images: Tensor) -> Tensor:
        """Whatever a generator draws in the bars is cut off later, so nothing may judge it."""
        return F.pad(self.cut(images), (0, 0, self.margin, self.margin), value=-1.0)

    def whole(self, indices: Sequence[int]) -> Tensor:
        """`[N,3,H,W]`: each one's largest crop, from the middle."""
        crops = (ImageOps.fit(self._image(index), tuple(self.size)) for index in indices)
        return _to_tensor([np.asarray(crop) for crop in crops])

    def _image(self, index: int) -> Image.Image:
        if index in self._cache:
            return self._cache[index]
        image = Image.fromarray(read_image(self.records[index]))
        # No more pixels than the smallest crop needs.
        if (scale := max(self.size / image.size) / self.scales[0]) < 1:
            image = image.resize((round(image.width * scale), round(image.height * scale)))
        if (size := 4 * image.width * image.height) <= self._free_bytes:
            self._cache[index] = image
            self._free_bytes -= size
        return image


def _to_tensor(images: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 127.5 - 1
