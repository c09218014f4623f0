"""Running a detector over a set's files, on several threads."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from detectron2.structures import Instances
from tqdm import tqdm

from ..data.dataset import Record
from ..data.images import read_image
from .batching import Network, batch_pixels, detect

_MOST_THREADS = 8  # more would wait for Python's lock
_MOST_SHRINKING = 16  # in area. It bounds the memory that a batch's decoded files take


def detect_records(
    detector: Network,
    records: Sequence[Record],
    visit: Callable[[Record, np.ndarray, Instances], None] | None = None,
) -> list[Instances]:
    """
    As :func:`detect`, with a progress bar on a terminal. Each thread takes whole batches, from
    the files on: small layers, decoding and NMS gain little from sharing cores.

    Args:
        visit: gets each record, its pixels and its detections, on any thread and in any order.
    """
    detector, results = detector.folded(), {}

    def work(indices: list[int]) -> int:
        images = [read_image(records[index]) for index in indices]
        for index, image, found in zip(indices, images, detect(detector, images), strict=True):
            results[index] = found
            if visit:
                visit(records[index], image, found)
        return len(indices)

    batches, cores = _batches(detector, records), torch.get_num_threads()
    threads = max(1, min(cores, len(batches), _MOST_THREADS))
    pool = ThreadPoolExecutor(threads, "detect", torch.set_num_threads, (cores // threads,))
    progress = tqdm(None, "detecting", len(records), unit="image", leave=False, disable=None)
    try:
        # The threads would restore the warnings' filters out of turn.
        with warnings.catch_warnings(), progress, pool:
            for count in pool.map(work, batches):
                progress.update(count)
    finally:
        torch.set_num_threads(cores)
    return [results[index] for index in range(len(records))]


def _batches(detector: Network, records: Sequence[Record]) -> list[list[int]]:
    """The records' indices, with images of like shape together."""
    sizes = [(record["height"], record["width"]) for record in records]
    batches: list[list[int]] = []
    room = 0
    for index in sorted(range(len(sizes)), key=lambda i: sizes[i][0] / sizes[i][1]):
        if room <= 0:
            batches.append([])
            room = batch_pixels(detector.device)
        batches[-1].append(index)
        height, width = sizes[index]
        room -= max(detector.resizing.side**2, height * width // _MOST_SHRINKING)
    return batches
