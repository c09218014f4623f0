"""Which images a step gets, and their labels."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .classes import find_classes
from .collage import Collage, Dice, Kind, Pieces, centres
from .dataset import Dataset, Record, training_scale
from .targets import Domain

# Further images come from the latest so many of an epoch, so that a set which is too large for the
# pool costs one decoding for each image of a batch, and not one for each part of its mosaic.
_RECENT_IMAGES = 256
# Decoding a large frame for each crop would take most of a step. So a step crops this many frames,
# of which one is new.
_RECENT_FRAMES = 16
_LARGE_FRAME = 2_000_000  # pixels
_SHARE_WITH_AN_OBJECT = 0.8
_ORDER_STREAM = 1


class Sampler:
    """
    The training images of all domains in one list, scaled to a long side of `side`. Of a record
    with a `scale` it gives square crops of `crop`.

    Args:
        classes: the detector's.
        partly_labelled: whether the shots may show classes that they do not label.
    """

    def __init__(
        self,
        sets: Mapping[Domain, Sequence[Dataset]],
        classes: Sequence[str],
        side: int,
        crop: int,
        seed: int = 0,
        partly_labelled: bool = False,
    ) -> None:
        self.crop, self.seed = crop, seed
        self.records: list[Record] = []
        self.spans: dict[Domain, range] = {}
        domains, counts, rows = [], [], []
        for domain, datasets in sets.items():
            start = len(self.records)
            for dataset in datasets:
                indices = find_classes(dataset.classes, classes)
                drawn = domain == Domain.UNLABELLED or not dataset.labelled
                for record in dataset.records:
                    own = _rows(record, indices, Kind.MODEL_LABELLED if drawn else Kind.OBJECT)
                    if partly_labelled and domain == Domain.TARGET:
                        own.append([0, 0, 1, 1, 0, Kind.PARTLY_LABELLED])
                    self.records.append(record)
                    domains.append(int(domain))
                    counts.append(len(own))
                    rows += own
            self.spans[domain] = range(start, len(self.records))
        self._cropped = {
            domain
            for domain, span in self.spans.items()
            if any("scale" in self.records[index] for index in span)
        }
        self._large = {
            domain
            for domain in self._cropped
            if any(
                (record := self.records[index])["width"] * record["height"] > _LARGE_FRAME
                for index in self.spans[domain]
            )
        }
        self.domains = torch.tensor(domains)
        sizes = [[r["width"], r["height"], training_scale(r, side)] for r in self.records]
        own_sizes, scales = torch.tensor(sizes, dtype=torch.float64).split([2, 1], dim=1)
        self.sizes = (own_sizes * scales).round().clamp(min=1).float()
        cropped = torch.tensor(["scale" in record for record in self.records])
        self.room = (self.sizes - crop).clamp(min=0) * cropped[:, None]  # for a crop's corner
        # The labels of all images in a row, with corners as shares of their image. One more pads.
        self.counts = torch.tensor(counts)
        self.starts = self.counts.cumsum(0) - self.counts
        table = torch.tensor([*rows, [0] * 6], dtype=torch.float32)
        self.corners, (self.classes, self.kinds) = table[:, :4], table[:, 4:].long().T

    def in_order(self, counts: Mapping[Domain, int], step: int, dice: Dice) -> Collage:
        """So many of each domain: each image once an epoch."""
        images = [
            self._recent(domain, count, step, share)
            if domain in self._large
            else self._at(domain, step * count + place)
            for domain, count in counts.items()
            for place, share in enumerate(dice.uniform(0, 1, count).tolist())
        ]
        return self._crops(torch.tensor(images), dice)

    def draw(self, domains: Tensor, counts: Mapping[Domain, int], step: int, dice: Dice) -> Collage:
        """A random image for each of `domains`. `counts` are those of :meth:`in_order`."""
        pairs = zip(domains.tolist(), dice.uniform(0, 1, len(domains)).tolist(), strict=True)
        images = [self._recent(domain, counts[domain], step, share) for domain, share in pairs]
        return self._crops(torch.tensor(images), dice)

    def whole(self, images: Tensor) -> Collage:
        """`[N]` indices into `records`."""
        counts, sizes, domains = self.counts[images], self.sizes[images], self.domains[images]
        places = torch.arange(max(1, int(counts.max())))
        rows = torch.where(places < counts[:, None], self.starts[images, None] + places, -1)
        whole = F.pad(sizes, (2, 0))[:, None]
        boxes = self.corners[rows] * sizes.repeat(1, 2)[:, None]
        labels = Pieces(
            images[:, None].expand_as(rows),
            whole.expand_as(boxes),
            boxes,
            boxes,
            torch.ones(rows.shape),
            self.classes[rows],
            domains.clamp(max=Domain.TARGET)[:, None].expand_as(rows),
            self.kinds[rows],
        )
        sheet = labels.take(torch.zeros_like(rows[:, :1]))._replace(outline=whole, visible=whole)
        return Collage(sizes, domains, (sheet,), (None,), labels)

    def _crops(self, images: Tensor, dice: Dice) -> Collage:
        frames = self.whole(images)
        if not self._cropped:
            return frames
        count, objects, room = len(frames), frames.labels.objects(), self.room[images]
        centre = centres(frames.labels.visible[torch.arange(count), dice.one_of(objects)])
        corner = torch.where(
            objects.any(1, keepdim=True) & dice.chance(_SHARE_WITH_AN_OBJECT, count, 1),
            (centre - dice.uniform(0.1, 0.9, count, 2) * self.crop).clamp(min=0).minimum(room),
            dice.uniform(0, 1, count, 2) * room,
        )
        return frames.placed(torch.ones(1), -corner.round(), frames.sizes - room)

    def _recent(self, domain: Domain, count: int, step: int, share: float) -> int:
        window, new = (_RECENT_FRAMES, 1) if domain in self._large else (_RECENT_IMAGES, count)
        if len(span := self.spans[domain]) <= window:
            return span[int(share * len(span)) % len(span)]
        return self._at(domain, max(0, (step + 1) * new - window) + int(share * window))

    def _at(self, domain: Domain, position: int) -> int:
        epoch, place = divmod(position, len(span := self.spans[domain]))
        return span[_epoch_order(self.seed, domain, epoch, len(span))[place]]


def _rows(record: Record, indices: Sequence[int | None], kind: Kind) -> list[list[float]]:
    """Corners, class and kind. A crowd is an ignored region."""
    rows, extent = [], [record["width"], record["height"]] * 2
    for box in record["annotations"]:
        index = indices[box["category_id"]]
        corners = [value / length for value, length in zip(box["bbox"], extent, strict=True)]
        if index is not None:
            rows.append([*corners, index, Kind.IGNORED if box["iscrowd"] else kind])
    return rows


@lru_cache(maxsize=16)
def _epoch_order(seed: int, domain: int, epoch: int, size: int) -> list[int]:
    return np.random.default_rng([seed, _ORDER_STREAM, domain, epoch]).permutation(size).tolist()
