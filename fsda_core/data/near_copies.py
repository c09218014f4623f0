"""Images that show the same moment as others: resized or recompressed, or neighbouring frames."""

from collections.abc import Sequence

import cv2
import numpy as np

from .dataset import Record
from .images import read_resized

_SIDE, _COARSE_SIDE = 128, 16
_SHIFT = 8  # of the thumbnail's pixels: how far the camera may have moved
_CANDIDATES = 3
_ALIKE = 0.9
# All frames of a fixed camera are alike as a whole, so no part may differ by more than this share
# of the image's contrast.
_LOCAL_CHANGE = 0.2


def nearly_copied(records: Sequence[Record], others: Sequence[Record]) -> list[bool]:
    """For each record, whether it nearly copies one of `others`, mirrored or not."""
    if not others:
        return [False] * len(records)
    originals = list(map(_thumbnail, others))
    coarse = np.stack(list(map(_coarse, originals)))

    def is_copy(image: np.ndarray) -> bool:
        nearest = np.argsort(coarse @ _coarse(image))[-_CANDIDATES:]
        return any(_same_moment(image, originals[index]) for index in nearest)

    return [is_copy(x) or is_copy(x[:, ::-1].copy()) for x in map(_thumbnail, records)]


def _thumbnail(record: Record) -> np.ndarray:
    return cv2.cvtColor(read_resized(record, _SIDE, _SIDE), cv2.COLOR_RGB2GRAY)


def _coarse(thumbnail: np.ndarray) -> np.ndarray:
    size = _COARSE_SIDE, _COARSE_SIDE
    return _standardised(cv2.resize(thumbnail, size, interpolation=cv2.INTER_AREA)).ravel()


def _same_moment(first: np.ndarray, second: np.ndarray) -> bool:
    middle = second[_SHIFT:-_SHIFT, _SHIFT:-_SHIFT]
    _, likeness, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(first, middle, cv2.TM_CCOEFF_NORMED))
    if likeness < _ALIKE:
        return False
    ours, theirs = map(_standardised, (first[y:, x:][: len(middle), : len(middle)], middle))
    # The shift is known to a pixel, so a value need only lie among those around its place.
    around = np.ones((3, 3), np.uint8)
    change = max(
        np.maximum(a - cv2.dilate(b, around), cv2.erode(b, around) - a).max()
        for a, b in ((ours, theirs), (theirs, ours))
    )
    return bool(change <= _LOCAL_CHANGE * np.ptp(theirs))


def _standardised(image: np.ndarray) -> np.ndarray:
    values = image.astype(np.float32)
    return (values - values.mean()) / max(float(values.std()), 1)
