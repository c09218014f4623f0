"""Pasting generated objects into the target images. Shapes are those of a collage."""

from collections.abc import Collection
from dataclasses import replace

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from fsda_core.data import Domain
from fsda_core.data.augmentation import flipped
from fsda_core.data.collage import Collage, Dice, Kind, Pieces, area, clipped, sides
from fsda_core.data.sampling import Sampler

# Around a pasted box, as a share of its sides. The patch fades out over it.
_MARGIN = 0.12
_SIZE_JITTER = 0.35  # the deviation of the size's logarithm
_ASPECT_JITTER = 0.1
# A box's size is the root of its area, as a share of the image's long side.
_SIZES_WITHOUT_A_FIND = (0.1, 0.2, 0.4)
_PLACES_TRIED = 8
_EDGE = 0.02
# An object is still labelled while this much of its box shows, and is gone below that much.
_CLEARLY_VISIBLE, _BARELY_VISIBLE = 0.6, 0.15


class SceneComposer:
    """
    Draws surveyed target images, and pastes objects into them at the sizes that the survey found
    for their class: generated ones, and some of the survey's. The images' own keep their boxes.
    """

    def __init__(self, cfg: CfgNode, sampler: Sampler, left_out: Collection[int] = ()) -> None:
        """
        `sampler` has the surveyed backgrounds as its unlabelled images. Objects of the classes
        `left_out` are never pasted.
        """
        self.sampler, self.most_objects = sampler, cfg.SFFSDA.SCENES.MAX_OBJECTS
        self.backgrounds = sampler.spans[Domain.UNLABELLED]
        # These run over the labels of all the sampler's images.
        self.images = torch.repeat_interleave(sampler.counts)
        corners, classes, kinds = (
            x[:-1] for x in (sampler.corners, sampler.classes, sampler.kinds)
        )
        domains, extents = sampler.domains[self.images], sampler.sizes[self.images]
        usable = (kinds < Kind.IGNORED) & ~torch.isin(classes, torch.tensor([*left_out, -1]))
        generated, found = (
            _even_chances(corners, classes, usable & (domains == domain))
            for domain in (Domain.TARGET, Domain.UNLABELLED)
        )
        share = cfg.SFFSDA.SCENES.GENERATED_SHARE if generated.any() and found.any() else 0.5
        self.chances = (share * generated + (1 - share) * found).double().cumsum(0)
        # Doubtful boxes count too: a detector is surest of the large objects.
        surveyed = domains == Domain.UNLABELLED
        self.sizes = ((area(corners) * extents.prod(1)).sqrt() / extents.amax(1))[surveyed]
        self.sized_classes = classes[surveyed]
        if not len(self.sizes):
            self.sizes = torch.tensor(_SIZES_WITHOUT_A_FIND)
            self.sized_classes = torch.full_like(self.sizes, -1)

    def __call__(self, count: int, dice: Dice) -> Collage:
        images = self.backgrounds[0] + dice.below(len(self.backgrounds), count)
        # Of a frame that the detector reads in tiles, one tile.
        frames, room = self.sampler.whole(images), self.sampler.room[images]
        scenes = frames.placed(torch.ones(1), -dice.below(room + 1, count, 2), frames.sizes - room)
        objects = dice.below(self.most_objects + 1, count)
        for index in range(self.most_objects if self.chances.any() else 0):
            scenes = self._with_an_object(scenes, frames.sizes.amax(1), index < objects, dice)
        return scenes

    def _with_an_object(
        self, scenes: Collage, long_sides: Tensor, wanted: Tensor, dice: Dice
    ) -> Collage:
        count = len(scenes)
        shares = dice.uniform(0, 1 - 1e-6, count) * self.chances[-1]
        rows = torch.searchsorted(self.chances, shares.double(), right=True)
        origins = flipped(self.sampler.whole(self.images[rows]), "horizontal", dice)
        chosen = origins.labels.take((rows - self.sampler.starts[self.images[rows]])[:, None])
        size = self.sizes[dice.one_of(self.sized_classes == chosen.classes)]
        size = size * dice.normal(_SIZE_JITTER, count).exp() * long_sides
        shape = sides(chosen.visible[:, 0]) * dice.normal(_ASPECT_JITTER, count, 2).exp()
        shape *= (size / shape.prod(1).sqrt()).minimum((scenes.sizes / shape).amin(1))[:, None]
        return paste(scenes, origins.labels, chosen, _free_place(scenes, shape, dice), wanted)


def paste(
    scenes: Collage, neighbours: Pieces, chosen: Pieces, places: Tensor, wanted: Tensor
) -> Collage:
    """
    Draw one `chosen` object into each scene that is `wanted`, at the `[N,4]` `places`.
    `neighbours` are all the labels of its image, itself among them.
    """
    places, wanted = places[:, None], wanted[:, None]
    scale = sides(places) / sides(chosen.visible)
    offset = places[..., :2] - chosen.visible[..., :2] * scale
    margin = _MARGIN * torch.cat([-sides(places), sides(places)], dim=2)
    window = clipped(places + margin, F.pad(scenes.sizes, (2, 0))[:, None])
    patch = chosen.moved(scale, offset)._replace(visible=window).only(wanted)

    brought = neighbours.only(wanted & (neighbours.kinds < Kind.IGNORED)).moved(scale, offset)
    hidden = _share_inside(scenes.labels.visible, places) * wanted
    hidden *= scenes.labels.kinds < Kind.IGNORED
    visible = torch.cat([1 - hidden, _share_inside(brought.visible, places + margin / 2)], dim=1)
    labels = scenes.labels.plus(brought.within(window)).only(visible >= _BARELY_VISIBLE)
    kinds = labels.kinds.where(visible >= _CLEARLY_VISIBLE, Kind.IGNORED)
    return replace(
        scenes,
        sheets=(*scenes.sheets, patch),
        fades=(*scenes.fades, _rounded_rectangle),
        labels=labels._replace(kinds=kinds),
    )


def _rounded_rectangle(x: Tensor, y: Tensor) -> Tensor:
    """An object seldom fills the corners of its box."""
    reach = (x.square().square() + y.square().square()).sqrt().sqrt()
    return ((1 + 2 * _MARGIN - reach) / (2 * _MARGIN)).clamp(0, 1)


def _free_place(scenes: Collage, shape: Tensor, dice: Dice) -> Tensor:
    """Of a few random ones, that which hides the least of the scene's objects."""
    corners = dice.uniform(0, 1, len(scenes), _PLACES_TRIED, 2) * (scenes.sizes - shape)[:, None]
    places = torch.cat([corners, corners + shape[:, None]], dim=2)
    objects = scenes.labels.only(scenes.labels.kinds < Kind.IGNORED).visible
    harm = _share_inside(objects[:, None], places[:, :, None]).square().sum(2)
    return places[torch.arange(len(scenes)), harm.argmin(1)]


def _share_inside(boxes: Tensor, window: Tensor) -> Tensor:
    return area(clipped(boxes, window)) / area(boxes).clamp(min=1e-6)


def _even_chances(corners: Tensor, classes: Tensor, usable: Tensor) -> Tensor:
    """Equal for each class. Objects that an edge cuts count only in a class with no others."""
    # A box that spans the image is a close-up, and not cut.
    whole = usable & ((corners[:, :2] < _EDGE) == (corners[:, 2:] > 1 - _EDGE)).all(1)
    usable = whole | (usable & ~torch.isin(classes, classes[whole]))
    counts = classes.bincount(usable.float())
    return usable / (counts[classes] * (counts > 0).sum()).clamp(min=1)
