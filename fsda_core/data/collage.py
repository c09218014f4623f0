"""
Training images as plans: which parts of which pool images lie where, with their labels.

Augmentation moves rectangles, for a whole batch at once and on the CPU, so that the number of
boxes is known before they are padded. No pixel is touched until a plan is painted.

Shapes: N images, K pieces in each. Rectangles are corners (x0, y0, x1, y1) in pixels, and points
and sizes are (x, y).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

PADDING_GREY = 114

# After cropping, a box is kept if it passes all three.
MIN_BOX_SIDE = 2
_MIN_VISIBLE_SHARE = 0.1
_MAX_ASPECT_RATIO = 100

# A piece's opacity at (x, y), where its outline runs from -1 to 1.
Fade = Callable[[Tensor, Tensor], Tensor]


class Kind(IntEnum):
    """What a label says of its rectangle."""

    OBJECT = 0
    MODEL_LABELLED = 1
    IGNORED = 2  # neither an object nor background
    PARTLY_LABELLED = 3  # objects of the classes that its set does not label may be in it


class Pieces(NamedTuple):
    """Rectangles of the pool's images. One of which nothing is visible only pads."""

    images: Tensor  # [N,K]: indices into the pool
    whole: Tensor  # [N,K,4]: where that image's corners lie; swapped if it is mirrored
    outline: Tensor  # [N,K,4]: the piece before any cropping
    visible: Tensor  # [N,K,4]
    opacity: Tensor  # [N,K], as are the others, which only labels use
    classes: Tensor
    domains: Tensor
    kinds: Tensor

    def map(self, function: Callable[[Tensor], Tensor]) -> "Pieces":
        return Pieces(*map(function, self))

    def shown(self) -> Tensor:
        return (self.visible[..., 2] > self.visible[..., 0]) & (
            self.visible[..., 3] > self.visible[..., 1]
        )

    def objects(self) -> Tensor:
        """`[N,K]`: the labels of objects of which enough is left to learn from."""
        width, height = sides(self.visible).unbind(-1)
        short, long = width.minimum(height), width.maximum(height)
        return (
            (self.kinds <= Kind.MODEL_LABELLED)
            & (short > MIN_BOX_SIDE)
            & (width * height > _MIN_VISIBLE_SHARE * area(self.outline))
            & (long < _MAX_ASPECT_RATIO * short)
        )

    def only(self, kept: Tensor) -> "Pieces":
        return self._replace(visible=self.visible * kept[..., None])

    def take(self, index: Tensor) -> "Pieces":
        """`[N,M]` indices into each image's pieces."""
        corners = index[..., None].expand(-1, -1, 4)
        return self.map(lambda x: x.gather(1, index if x.ndim == 2 else corners))

    def packed(self, kept: Tensor, places: int) -> "Pieces":
        """The first of those `kept`, then padding, in so many places."""
        order = kept.argsort(dim=1, descending=True, stable=True)[:, :places]
        return self.take(order).only(kept.gather(1, order)).padded(places)

    def padded(self, places: int) -> "Pieces":
        if not (extra := places - self.images.shape[1]):
            return self
        return self.map(lambda x: F.pad(x, (0, 0) * (x.ndim - 2) + (0, extra)))

    def plus(self, other: "Pieces") -> "Pieces":
        return Pieces(*(torch.cat(pair, dim=1) for pair in zip(self, other, strict=True)))

    def moved(self, scale: Tensor, offset: Tensor) -> "Pieces":
        """Both broadcast to `[N,K,2]`. A negative scale mirrors."""
        whole, outline, visible = self._corners(twice(scale), twice(offset), mirrors=True)
        return self._replace(whole=whole, outline=outline, visible=visible)

    def _corners(self, scale: Tensor, offset: Tensor, mirrors: bool) -> list[Tensor]:
        whole, *others = (offset.addcmul(x, scale) for x in (self.whole, *self[2:4]))
        return [whole, *(x.where(scale > 0, x.roll(2, -1)) if mirrors else x for x in others)]

    def within(self, window: Tensor) -> "Pieces":
        return self._replace(visible=clipped(self.visible, window))


class Colours(NamedTuple):
    """What becomes of the painted RGB values, in this order."""

    matrix: Tensor  # [N,3,3]
    lift: Tensor  # [N], which is added
    saturation: Tensor  # [N], as is the next: gains in HSV
    value: Tensor


@dataclass(frozen=True)
class Collage:
    """
    Attributes:
        sizes: `[N,2]`.
        domains: `[N]`: that of the image which each is built around.
        sheets: what is painted, from the bottom up. The pieces of one sheet do not overlap.
        fades: each sheet's, if it has one.
        fill: the colour below all sheets.
    """

    sizes: Tensor
    domains: Tensor
    sheets: tuple[Pieces, ...]
    fades: tuple[Fade | None, ...]
    labels: Pieces
    colours: Colours | None = None
    fill: tuple[int, int, int] = (PADDING_GREY,) * 3

    def __len__(self) -> int:
        return len(self.sizes)

    @classmethod
    def cat(cls, parts: Sequence["Collage"]) -> "Collage":
        """Of collages that one recipe has made."""

        def stacked(tables: Sequence[Pieces]) -> Pieces:
            places = max(table.images.shape[1] for table in tables)
            return Pieces(*map(torch.cat, zip(*(x.padded(places) for x in tables), strict=True)))

        colours = [part.colours for part in parts if part.colours is not None]
        return replace(
            parts[0],
            sizes=torch.cat([part.sizes for part in parts]),
            domains=torch.cat([part.domains for part in parts]),
            sheets=tuple(map(stacked, zip(*(part.sheets for part in parts), strict=True))),
            labels=stacked([part.labels for part in parts]),
            colours=Colours(*map(torch.cat, zip(*colours, strict=True))) if colours else None,
        )

    def rows(self, index: slice | Tensor) -> "Collage":
        if isinstance(index, slice) and len(range(len(self))[index]) == len(self):
            return self
        return replace(
            self._each(lambda pieces: pieces.map(lambda x: x[index])),
            sizes=self.sizes[index],
            domains=self.domains[index],
            colours=self.colours and Colours(*(x[index] for x in self.colours)),
        )

    def only(self, kept: Tensor) -> "Collage":
        """The images that are not `kept` become empty."""
        return self._each(lambda pieces: pieces.only(kept[:, None]))

    def placed(self, scale: Tensor, offset: Tensor, sizes: Tensor) -> "Collage":
        """Scaled, moved, and cropped to canvases of `sizes`. All broadcast to `[N,2]`."""
        sizes, mirrors = sizes.expand(len(self), 2).float(), bool(scale.min() < 0)
        scale, offset, ends = (
            twice(x.expand_as(sizes).float())[:, None] for x in (scale, offset, sizes)
        )

        def place(pieces: Pieces) -> Pieces:
            whole, outline, visible = pieces._corners(scale, offset, mirrors)
            visible = visible.clamp_(min=0).clamp_(max=ends)
            return Pieces(pieces.images, whole, outline, visible, *pieces[4:])

        return replace(self._each(place), sizes=sizes)

    def joined(self, other: "Collage") -> "Collage":
        """With the next few images of `other` on the same sheets of each, beside its own pieces."""

        def join(own: Pieces, further: Pieces) -> Pieces:
            return own.plus(further.map(lambda x: x.reshape(len(self), -1, *x.shape[2:])))

        sheets = tuple(map(join, self.sheets, other.sheets))
        return replace(self, sheets=sheets, labels=join(self.labels, other.labels))

    def under(self, other: "Collage", opacity: Tensor) -> "Collage":
        """With `other` laid over it at an `[N]` opacity. The labels of both stay."""
        above = (x._replace(opacity=x.opacity * opacity[:, None]) for x in other.sheets)
        return replace(
            self,
            sheets=(*self.sheets, *above),
            fades=self.fades + other.fades,
            labels=self.labels.plus(other.labels),
        )

    def _each(self, function: Callable[[Pieces], Pieces]) -> "Collage":
        return replace(self, sheets=tuple(map(function, self.sheets)), labels=function(self.labels))


class Dice:
    """A step's random numbers, as tensors of the shapes asked for."""

    def __init__(self, *seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.from_numpy(self._rng.uniform(low, high, shape)).float()

    def normal(self, deviation: float, *shape: int) -> Tensor:
        return torch.from_numpy(self._rng.normal(0, deviation, shape)).float()

    def near_half(self, *shape: int) -> Tensor:
        """Beta(8, 8), the usual weight of a blend."""
        return torch.from_numpy(self._rng.beta(8, 8, shape)).float()

    def chance(self, probability: float, *shape: int) -> Tensor:
        return torch.from_numpy(self._rng.random(shape) < probability)

    def below(self, limit: int | Tensor, *shape: int) -> Tensor:
        return (torch.from_numpy(self._rng.random(shape)) * limit).long()

    def one_of(self, allowed: Tensor) -> Tensor:
        """`[N,K]` -> `[N]`: a place that is allowed, or any if none is."""
        return (allowed + self.uniform(0, 0.5, *allowed.shape)).argmax(1)


# Further images, one for each of `[M]` domains.
Draw = Callable[[Tensor], Collage]


class Augmentation(Protocol):
    def __call__(self, first: Collage, draw: Draw, dice: Dice) -> Collage:
        """A training image around each of the `first`."""


def twice(points: Tensor) -> Tensor:
    """(x, y) for both corners of a rectangle."""
    return torch.cat([points, points], dim=-1)


def sides(rectangles: Tensor) -> Tensor:
    return rectangles[..., 2:] - rectangles[..., :2]


def centres(rectangles: Tensor) -> Tensor:
    return (rectangles[..., :2] + rectangles[..., 2:]) / 2


def area(rectangles: Tensor) -> Tensor:
    return (rectangles[..., 2] - rectangles[..., 0]) * (rectangles[..., 3] - rectangles[..., 1])


def clipped(rectangles: Tensor, window: Tensor) -> Tensor:
    return rectangles.clamp(twice(window[..., :2]), twice(window[..., 2:]))
