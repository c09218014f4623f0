"""Which unlabelled images are of the task at all. On others a teacher's boxes are guesses."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ..data import Dataset
from ..data.dataset import Record
from ..data.images import read_resized
from ..modeling import Detector

_SIDE = 160
_AT_ONCE = 16
_SOURCE_IMAGES = 64
_TOLERANCE, _STRICT_TOLERANCE = 1.5, 0.8


def on_topic(
    detector: Detector,
    images: Sequence[Record],
    shots: Sequence[Dataset],
    source: Sequence[Dataset],
) -> list[bool]:
    """
    For each image, whether it is near to a shot or to a source image. The measure is how far the
    source is from the shots, since it shows the same things in another domain.
    """
    known, others = ([r for data in sets for r in data.records] for sets in (shots, source))
    if not others:
        return [True] * len(images)
    others = others[:: max(1, len(others) // _SOURCE_IMAGES)]
    detector = detector.folded()
    ours, theirs, new = (_looks(detector, records) for records in (known, others, images))
    gaps, distances = _distances(theirs, ours), _distances(new, torch.cat([ours, theirs]))
    near = _distances(new, ours) <= _TOLERANCE * gaps.quantile(0.95)
    # One image's distance says little. If most are far, each loses the benefit of the doubt.
    if distances.median() > gaps.median():
        near &= distances <= _STRICT_TOLERANCE * gaps.median()
    return near.tolist()


def _distances(looks: Tensor, references: Tensor) -> Tensor:
    return 1 - (looks @ references.T).amax(1)


@torch.no_grad()
def _looks(detector: Detector, records: Sequence[Record]) -> Tensor:
    """`[N,C]` unit vectors: the means of the backbone's maps, of which each has an equal share."""
    rows = []
    for start in range(0, len(records), _AT_ONCE):
        pixels = (read_resized(r, _SIDE, _SIDE) for r in records[start : start + _AT_ONCE])
        maps = detector.features(
            detector.stacked([torch.tensor(x).permute(2, 0, 1) for x in pixels])
        )
        rows.append(torch.cat([F.normalize(x.float().mean((2, 3))) for x in maps.values()], 1))
    return F.normalize(torch.cat(rows)).cpu()
