"""
The size at which a detector sees an image. Sizes are `[2]` tensors of height and width, and are
chosen without branching on them, so that an exported graph makes the same choices.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

# A strip is at least this many times as long as it is wide. It is cut into tiles if, as a whole,
# its objects would be this many times smaller than in an image of the training images' shape.
_STRIP_ASPECT, _STRIP_SHRINKING = 4, 2.5
_MOST_STRIP_ZOOM = 2
_LONGEST_STRIP = 256  # in tiles' sides, which bounds the memory


@dataclass(frozen=True)
class Resizing:
    """How a detector's images are scaled, cut into tiles and padded. Lengths are in pixels."""

    long_side: int  # images are scaled to this, or until their short side reaches `short_side`
    short_side: int  # 0: they keep their size
    tile: int  # the side that the detector was trained at
    frame: int = 0  # if set, all images are scaled by `long_side / frame`, and cut into tiles
    overlap: int = 0  # of those tiles
    aspect: float = 1.0  # the training images' long side over their short one
    square: bool = False  # squeeze images to a square of `long_side`, whatever `short_side` is
    antialias: bool = True
    multiple: int = 1  # the network's input is padded, evenly on both sides, to a multiple of this
    fill: int = 114

    @classmethod
    def from_config(cls, cfg: CfgNode, **own: Any) -> "Resizing":
        """The sizes under `cfg.INPUT`. `own` are the fields that the architecture decides."""
        inputs = cfg.INPUT
        return cls(
            long_side=inputs.MAX_SIZE_TEST or inputs.MAX_SIZE_TRAIN,
            short_side=inputs.MIN_SIZE_TEST,
            tile=inputs.MAX_SIZE_TRAIN,
            frame=inputs.TILES.FRAME,
            overlap=inputs.TILES.OVERLAP,
            aspect=inputs.TILES.ASPECT or 1.0,
            **own,
        )

    def __str__(self) -> str:
        if self.frame:
            return f"at {self.long_side / self.frame:.3g} times their size, in tiles of {self.tile}"
        return f"at {self.long_side} pixels" if self.short_side or self.square else "at their size"

    @property
    def side(self) -> int:
        """The side of a tile. A square detector sees every image at this size."""
        if self.frame:
            return self.tile
        return self.long_side if self.square else min(self.tile, self.long_side)

    @property
    def padded_to(self) -> int:
        return self.side if self.square else self.multiple

    def for_scaled_images(self) -> "Resizing":
        """For images that their caller has already scaled, or cropped."""
        return replace(self, long_side=self.side, short_side=0, frame=0)

    def sizes(self, own: Tensor) -> tuple[Tensor, Tensor]:
        """The size to scale an image to, and that of its tiles: the same, if it stays whole."""
        if not (self.frame or self.square or self.short_side):
            return own, own
        if self.frame:
            size = _whole_pixels((own.double() * self.long_side / self.frame).round())
            return size, size.clamp(max=self.side)
        whole = torch.full_like(own, self.side) if self.square else self._fitted(own)
        short, long = own.double().min(), own.double().max()
        # Each part of a strip that has the training images' shape is scaled as they were.
        zoom = self.side / (self.aspect * short).maximum(long / _LONGEST_STRIP)
        cut = _whole_pixels((own * zoom.clamp(max=_MOST_STRIP_ZOOM)).round())
        if self.square:
            cut = torch.where(own == own.min(), self.side, cut)
        is_strip = (long > _STRIP_ASPECT * short) & (cut.max() > _STRIP_SHRINKING * whole.max())
        size = torch.where(is_strip, cut, whole)
        return size, torch.where(is_strip, cut.clamp(max=self.side), whole)

    def _fitted(self, own: Tensor) -> Tensor:
        """Detectron2's `ResizeShortestEdge`, in its order of operations, which decides ties."""
        sides = own.double()
        short, long = (sides.new_tensor(side) for side in (self.short_side, self.long_side))
        sides = torch.where(sides == sides.min(), short, sides * (short / sides.min()))
        return _whole_pixels(sides * (long / sides.max()).clamp(max=1) + 0.5)


@torch.library.custom_op("fsda::resize", mutates_args=())
def resize(images: Tensor, size: Tensor, antialias: bool) -> Tensor:
    """Bilinear, from `[N,3,H,W]`. Bytes are rounded after each axis, as by Pillow."""
    if size.tolist() == list(images.shape[2:]):
        return images.clone()
    if images.dtype == torch.uint8 and not images.is_cpu:  # which alone filters bytes
        return resize(images.cpu(), size, antialias).to(images.device)
    return F.interpolate(images, size.tolist(), mode="bilinear", antialias=antialias)


@resize.register_fake
def _(images: Tensor, size: Tensor, antialias: bool) -> Tensor:
    sides = (torch.library.get_ctx().new_dynamic_size(min=1) for _ in range(2))
    return images.new_empty(*images.shape[:2], *sides)


def _whole_pixels(size: Tensor) -> Tensor:
    return size.long().clamp(min=1)
