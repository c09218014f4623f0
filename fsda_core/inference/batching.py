"""
Running a detector over many images. Only tiles of one size share a batch, so an image is never
padded for another's sake, and its result does not depend on them.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, Protocol

import numpy as np
import torch
from detectron2.evaluation import inference_context
from detectron2.structures import Boxes, Instances
from torch import Tensor

from .resizing import Resizing
from .selection import Detections, Selection, select
from .tiles import Layout, cut, join

_GPU_TURN = threading.Lock()  # so that the threads' batches need its memory one at a time


class Network(Protocol):
    """What inference needs of a :class:`fsda_core.modeling.Detector`."""

    classes: list[str]
    resizing: Resizing
    selection: Selection
    training: bool

    @property
    def device(self) -> torch.device: ...

    def features(self, images: Tensor) -> dict[str, Tensor]: ...

    def decode(self, features: dict[str, Tensor], size: Sequence[int]) -> tuple[Tensor, Tensor]: ...

    def folded(self) -> Any: ...


def batch_pixels(device: torch.device) -> int:
    """A CPU is quickest on what fits into its cache, and a GPU on much at once."""
    return 8 * 320**2 if device.type == "cpu" else 16 * 640**2


def detect_image(detector: Network, image: np.ndarray | Tensor) -> Instances:
    return next(detect(detector, [image]))


def detect(
    detector: Network, images: Iterable[np.ndarray | Tensor], resizing: Resizing | None = None
) -> Iterator[Instances]:
    """
    Each image's `pred_boxes` in its own pixels, `scores` and `pred_classes`: best first, and on
    the CPU.

    Args:
        images: RGB in 0..255, of any sizes, as `[H,W,3]` arrays or `[3,H,W]` tensors.
        resizing: in the place of the detector's own.
    """
    budget = batch_pixels(detector.device)
    waiting: list[tuple[Tensor, Layout]] = []
    for image in images:
        if not isinstance(image, Tensor):
            image = torch.from_numpy(image.copy()).permute(2, 0, 1)  # it may be a flipped view
        waiting.append(cut(image, resizing or detector.resizing))
        if sum(tiles[:, 0].numel() for tiles, _ in waiting) >= budget:
            yield from _detect_together(detector, waiting, budget)
            waiting = []
    yield from _detect_together(detector, waiting, budget)


def detect_tiles(detector: Network, tiles: Tensor) -> Detections:
    """In one `[N,3,H,W]` batch at the network's size."""
    boxes, scores = detector.decode(detector.features(tiles), tiles.shape[2:])
    if len(set(names := detector.classes)) < len(names):  # a class map has merged outputs
        firsts = torch.tensor([names.index(name) for name in names], device=scores.device)
        scores = torch.zeros_like(scores).scatter_reduce(
            2, firsts.expand_as(scores), scores, "amax"
        )
    return select(boxes, scores, detector.selection)


@torch.no_grad()
def _detect_together(
    detector: Network, images: Sequence[tuple[Tensor, Layout]], budget: int
) -> list[Instances]:
    by_size, results = defaultdict(list), {}
    for index, (tiles, _) in enumerate(images):
        by_size[tiles.shape[2:]].append(index)
    for size, indices in by_size.items():
        tiles = torch.cat([images[index][0] for index in indices])
        found, first = _in_batches(detector, tiles, max(1, budget // size.numel())), 0
        for index in indices:
            layout, numbers = images[index][1], found.tiles - first
            own = ((numbers >= 0) & (numbers < len(layout.origins))).nonzero()[:, 0]
            boxes, scores, classes = join(
                found._replace(tiles=numbers).at(own), layout, detector.selection.max_detections
            )
            fields = {"pred_boxes": Boxes(boxes), "scores": scores, "pred_classes": classes}
            results[index] = Instances(tuple(layout.own.flip(0).tolist()), **fields)
            first += len(layout.origins)
    return [results[index] for index in range(len(images))]


def _in_batches(detector: Network, tiles: Tensor, count: int) -> Detections:
    parts, device = [], detector.device
    turn = nullcontext() if device.type == "cpu" else _GPU_TURN
    # Switching modes visits every module, which costs a tenth of a small detector's time.
    with turn, inference_context(detector) if detector.training else nullcontext():
        for first in range(0, len(tiles), count):
            batch = tiles[first : first + count].to(device)
            found = detect_tiles(detector, batch.contiguous(memory_format=torch.channels_last))
            parts.append(found._replace(tiles=found.tiles + first))
    return Detections(*(torch.cat(field).cpu() for field in zip(*parts, strict=True)))
