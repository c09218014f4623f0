"""Cutting an image into a network's inputs, and joining their detections. Most are one tile."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .resizing import Resizing, resize
from .selection import Detections, suppress

_SHARED_MARGIN = 4  # pixels in which both tiles keep a box, as they may not agree on its centre
_SAME_OBJECT_IOU = 0.6
_FAR = 1e9


class Layout(NamedTuple):
    """Where T tiles lie in the scaled image. Points are x, y, and boxes are corners."""

    origins: Tensor  # [T,2]: of each padded tile
    windows: Tensor  # [T,4]: what it shows
    shares: Tensor  # [T,4]: where the centres of the boxes that it keeps lie
    size: Tensor  # [2]: the scaled image's width and height
    own: Tensor  # [2]: and the original's


def cut(image: Tensor, rule: Resizing) -> tuple[Tensor, Layout]:
    """A `[3,H,W]` image -> its scaled and padded tiles, `[T,3,h,w]`."""
    own = torch.tensor(image.shape[1:])
    size, tile = rule.sizes(own)
    # Squeezing does not round to bytes, since torchvision's SSD does not.
    pixels = resize(image[None].float() if rule.square else image[None], size, rule.antialias)
    overlap = min(rule.overlap, rule.side // 2) if rule.frame else rule.side // 2
    rows, columns = (_along(size[axis], tile[axis], overlap) for axis in (0, 1))
    if torch.compiler.is_exporting() or len(rows) * len(columns) > 1:
        pixels = _crops(pixels[0], rows[:, 0].long(), columns[:, 0].long(), tile)
    spare = -tile % rule.padded_to
    (top, left), (bottom, right) = (spare // 2).tolist(), (spare - spare // 2).tolist()
    pixels = F.pad(pixels, (left, right, top, bottom), value=rule.fill)

    grid = torch.stack(torch.broadcast_tensors(columns[None], rows[:, None]), dim=3)
    starts, low, high = grid.flatten(0, 1).float().unbind(1)
    return pixels, Layout(
        origins=starts - (spare // 2).flip(0),
        windows=torch.cat([starts, starts + tile.flip(0)], dim=1),
        shares=torch.cat([low, high], dim=1),
        size=size.flip(0),
        own=own.flip(0),
    )


def join(found: Detections, layout: Layout, most: int | None) -> tuple[Tensor, Tensor, Tensor]:
    """
    The boxes, scores and classes of the original image, best first.

    A box comes from the tile whose middle is nearest to it. That tile sees the whole of an object
    that is no larger than the overlap; the others' boxes, of its parts, are dropped.
    """
    origins, windows, shares = (x.index_select(0, found.tiles) for x in layout[:3])
    near, far = (
        (corner + origins).maximum(windows[:, :2]).minimum(windows[:, 2:])
        for corner in (found.boxes[:, :2], found.boxes[:, 2:])
    )
    centres = (near + far) / 2
    kept = (far > near) & (centres > shares[:, :2]) & (centres < shares[:, 2:])
    boxes = torch.cat([near, far], dim=1).double() * layout.own.repeat(2) / layout.size.repeat(2)
    found = found._replace(boxes=boxes.float()).at((kept[:, 0] & kept[:, 1]).nonzero()[:, 0])
    iou = torch.where(torch.tensor(layout.origins.shape[0]) > 1, _SAME_OBJECT_IOU, 1.0)
    found = found.at(suppress(found.boxes, found.scores, found.classes, iou))
    order = found.scores.argsort(descending=True)
    return found.at(order if most is None else order[:most])[:3]


def _along(length: Tensor, tile: Tensor, overlap: int) -> Tensor:
    """`[T,3]`: the starts of tiles that are evenly spread along an axis, and each one's share."""
    room, stride = length - tile, (tile - overlap).clamp(min=1)
    gaps = (room + stride - 1) // stride
    indices, spacing = torch.arange((gaps + 1).item()), room.double() / gaps.clamp(min=1)
    before, starts, after = (((indices + step) * spacing).round() for step in (-1, 0, 1))
    low = torch.where(indices > 0, (before + tile + starts) / 2 - _SHARED_MARGIN, -_FAR)
    high = torch.where(indices < gaps, (starts + tile + after) / 2 + _SHARED_MARGIN, _FAR)
    return torch.stack([starts, low, high], dim=1)


def _crops(image: Tensor, tops: Tensor, lefts: Tensor, size: Tensor) -> Tensor:
    """`[3,H,W]` -> `[T,3,h,w]`, row by row."""
    height, width = size.tolist()
    pixels = image.permute(1, 2, 0)[tops[:, None] + torch.arange(height)]
    pixels = pixels[:, :, lefts[:, None] + torch.arange(width)]  # [rows,h,columns,w,3]
    return pixels.transpose(1, 2).flatten(0, 1).permute(0, 3, 1, 2)
