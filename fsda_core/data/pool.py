from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import cv2
import numpy as np
import torch
from torch import Tensor

from .collage import Pieces, area
from .dataset import Record
from .images import read_resized
from .painting import Strokes

_LEVELS = 5


class ImagePool:
    """
    Decoded images in one uint8 tensor on the training device. When that is full it starts again
    with those that the step needs, so a set of any size streams through it.

    Each image is followed by its halves, and theirs. One that is painted at less than half its size
    is read from those, as interpolating alone would alias.

    Args:
        sizes: `[I,2]`, the largest width and height that each record's image is needed at.
        budget: in bytes. It is exceeded only if one step's images need more.
    """

    def __init__(
        self,
        records: Sequence[Record],
        sizes: Tensor,
        device: torch.device,
        budget: int,
        threads: int = 1,
    ) -> None:
        self.records = records
        sizes = sizes.minimum(torch.tensor([[r["width"], r["height"]] for r in records]))
        self._sizes = (sizes[:, None] / 2 ** torch.arange(_LEVELS)[:, None]).ceil().long()
        counts = self._sizes.prod(2)
        self._offsets, self._lengths = counts.cumsum(1) - counts, counts.sum(1)
        count = max(1, min(budget // 3, int(self._lengths.sum())))
        self.pixels = torch.empty(count, 3, dtype=torch.uint8, device=device)
        self._starts, self._used = torch.full((len(records),), -1), 0
        self._decoding: dict[int, Future[np.ndarray]] = {}
        self._decoders = ThreadPoolExecutor(threads)

    def request(self, sheets: Sequence[Pieces]) -> Tensor:
        """Begin to decode what these lack. Returns all the images that show in them."""
        images = torch.cat([sheet.images[sheet.shown()] for sheet in sheets]).unique()
        for index in images[self._starts[images] < 0].tolist():
            if index not in self._decoding:
                self._decoding[index] = self._decoders.submit(self._decoded, index)
        return images

    def strokes(self, sheets: Sequence[Pieces]) -> tuple[Strokes, ...]:
        """Make their images resident, until the next call."""
        self._hold(self.request(sheets))
        return tuple(
            Strokes(self._places(x), x.whole, x.outline, x.visible, x.opacity) for x in sheets
        )

    def close(self) -> None:
        self._decoders.shutdown(cancel_futures=True)

    def _places(self, sheet: Pieces) -> Tensor:
        images = sheet.images
        shrinkage = self._sizes[images, 0].prod(2) / area(sheet.whole).abs().clamp(min=1)
        levels = (shrinkage.log2() / 2).clamp(0, _LEVELS - 1).long()
        starts = self._starts[images] + self._offsets[images, levels]
        places = torch.cat([starts[..., None], self._sizes[images, levels]], dim=2)
        return places.where(sheet.shown()[..., None], torch.tensor([0, 1, 1]))

    def _decoded(self, index: int) -> np.ndarray:
        whole, *halves = self._sizes[index].tolist()
        levels = [read_resized(self.records[index], *whole)]
        for size in halves:
            levels.append(cv2.resize(levels[-1], size, interpolation=cv2.INTER_AREA))
        return np.concatenate([level.reshape(-1, 3) for level in levels])

    def _hold(self, images: Tensor) -> None:
        resident = self._starts[images] >= 0
        if not len(missing := images[~resident]):
            return
        parts = [self._decoding.pop(index).result() for index in missing.tolist()]
        new = torch.from_numpy(np.concatenate(parts))
        if self._used + len(new) > len(self.pixels):
            self._start_again(images[resident], room=len(new))
        self._append(missing, new.pin_memory() if self.pixels.is_cuda else new)

    def _start_again(self, kept: Tensor, room: int) -> None:
        spans = zip(self._starts[kept].tolist(), self._lengths[kept].tolist(), strict=True)
        pixels = torch.cat([self.pixels[:0], *(self.pixels.narrow(0, *span) for span in spans)])
        if (needed := len(pixels) + room) > len(self.pixels):
            self.pixels = self.pixels.new_empty(3 * needed // 2, 3)
        self._starts[:], self._used = -1, 0
        self._append(kept, pixels)

    def _append(self, images: Tensor, pixels: Tensor) -> None:
        self.pixels.narrow(0, self._used, len(pixels)).copy_(pixels, non_blocking=True)
        self._starts[images] = self._used + self._lengths[images].cumsum(0) - self._lengths[images]
        self._used += len(pixels)
