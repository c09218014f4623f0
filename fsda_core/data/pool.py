from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from .collage import Pieces, area
from .dataset import Record
from .images import read_resized
from .painting import Strokes

_Key = tuple[int, int, int]  # an image, and the width and height that it is kept at


class ImagePool:
    """
    Decoded images in one uint8 tensor on the training device. When that is full it starts again
    with those that the step needs, so a set of any size streams through it.

    An image that is painted at less than half its size is kept halved, once or more, as
    interpolating alone would alias.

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
        self.sizes = sizes.minimum(torch.tensor([[r["width"], r["height"]] for r in records]))
        with_halves = int(1.4 * self.sizes.double().prod(1).sum())
        count = max(1, min(budget // 3, with_halves))
        self.pixels = torch.empty(count, 3, dtype=torch.uint8, device=device)
        self._starts: dict[_Key, int] = {}
        self._used = 0
        self._decoding: dict[_Key, Future[np.ndarray]] = {}
        self._decoders = ThreadPoolExecutor(threads)

    def request(self, sheets: Sequence[Pieces]) -> list[list[_Key | None]]:
        """Begin to decode what these lack. Returns each piece's image, if it is visible."""
        keys = [self._keys(sheet) for sheet in sheets]
        for key in (key for own in keys for key in own if key and key not in self._starts):
            self._decode(key)
        return keys

    def strokes(
        self, sheets: Sequence[Pieces], keys: Sequence[Sequence[_Key | None]]
    ) -> tuple[Strokes, ...]:
        """Make their images resident, until the next call. `keys` are :meth:`request`'s."""
        self._hold({key: None for own in keys for key in own if key})
        strokes = []
        for sheet, own in zip(sheets, keys, strict=True):
            places = [(self._starts[key], *key[1:]) if key else (0, 1, 1) for key in own]
            place = torch.from_numpy(np.array(places)).unflatten(0, sheet.images.shape)
            strokes.append(Strokes(place, sheet.whole, sheet.outline, sheet.visible, sheet.opacity))
        return tuple(strokes)

    def close(self) -> None:
        self._decoders.shutdown(cancel_futures=True)

    def _keys(self, sheet: Pieces) -> list[_Key | None]:
        sizes = self.sizes[sheet.images]
        shrinkage = sizes.prod(2) / area(sheet.whole).abs().clamp(min=1)
        halvings = (shrinkage.log2() / 2).floor().clamp(min=0)[..., None]
        sizes = (sizes / 2**halvings).round().clamp(min=1).long()
        rows = torch.cat([sheet.images[..., None], sizes], dim=2).flatten(0, 1).tolist()
        shown = sheet.shown().flatten().tolist()
        return [tuple(row) if seen else None for row, seen in zip(rows, shown, strict=True)]

    def _decode(self, key: _Key) -> None:
        if key not in self._decoding:
            image, *size = key
            self._decoding[key] = self._decoders.submit(read_resized, self.records[image], *size)

    def _hold(self, keys: Collection[_Key]) -> None:
        if not (missing := [key for key in keys if key not in self._starts]):
            return
        for key in missing:
            self._decode(key)
        images = [self._decoding.pop(key).result().reshape(-1, 3) for key in missing]
        new = torch.from_numpy(np.concatenate(images))
        if self._used + len(new) > len(self.pixels):
            self._start_again([key for key in keys if key in self._starts], room=len(new))
        self._append(missing, new.pin_memory() if self.pixels.is_cuda else new)

    def _start_again(self, kept: Sequence[_Key], room: int) -> None:
        parts = [self.pixels.narrow(0, self._starts[key], key[1] * key[2]) for key in kept]
        pixels = torch.cat([self.pixels[:0], *parts])
        if (needed := len(pixels) + room) > len(self.pixels):
            self.pixels = self.pixels.new_empty(3 * needed // 2, 3)
        self._starts, self._used = {}, 0
        self._append(kept, pixels)

    def _append(self, keys: Sequence[_Key], pixels: Tensor) -> None:
        self.pixels.narrow(0, self._used, len(pixels)).copy_(pixels, non_blocking=True)
        for key in keys:
            self._starts[key] = self._used
            self._used += key[1] * key[2]
