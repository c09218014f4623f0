"""
From a plan to its pixels. Shapes: N images of HxW pixels, P pieces on a sheet of each.

This is the one part of augmentation that is written twice: on a CPU, reading each pixel's four
neighbours by tensor indexing adds a fifth or more to a step.
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from .collage import Colours, Fade, sides

_OFF_DIAGONAL = 1e-5  # OpenCV applies a diagonal matrix ten times as slowly as any other


class Strokes(NamedTuple):
    """A sheet's :class:`Pieces`, with their images' places in the pool."""

    places: Tensor  # [N,P,3]: the first pixel, the width and the height
    whole: Tensor
    outline: Tensor
    visible: Tensor
    opacity: Tensor


class Painting(NamedTuple):
    """As in a :class:`Collage`. `size` is the height and width of the canvases."""

    size: tuple[int, int]
    sheets: tuple[Strokes, ...]
    fades: tuple[Fade | None, ...]
    fill: tuple[int, int, int]
    colours: Colours | None


def paint(painting: Painting, pool: Tensor) -> Tensor:
    """From the pool's `[pixels,3]`, to `[N,3,H,W]` in 0..255 with channels last; bytes on a CPU."""
    by_piece = pool.is_cpu and not torch.compiler.is_compiling()
    return (paint_by_piece if by_piece else paint_at_once)(painting, pool).permute(0, 3, 1, 2)


def paint_at_once(painting: Painting, pool: Tensor) -> Tensor:
    """`[N,H,W,3]`, by bilinear interpolation."""
    y, x = (torch.arange(length, device=pool.device) + 0.5 for length in painting.size)
    images = torch.stack([x.new_full((), value) for value in painting.fill])
    for sheet, fade in zip(painting.sheets, painting.fades, strict=True):
        values, opacity = _sheet(sheet, fade, pool, x, y)
        images = images.lerp(values, opacity[..., None])
    return images if painting.colours is None else _recoloured(images, painting.colours)


def _recoloured(images: Tensor, colours: Colours) -> Tensor:
    lift, saturation, value = (x[:, None, None, None] for x in colours[1:])
    mixed = (images[..., None, :] * colours.matrix[:, None, None]).sum(4)
    images = (mixed + lift).clamp(0, 255)
    low, high = images.aminmax(dim=3, keepdim=True)
    high = high.clamp(min=1e-3)
    # Each gain stops where a channel would leave its range, which keeps the hue.
    value = value.minimum(255 / high)
    gain = value * saturation.minimum(high / (high - low))
    return ((value - gain) * high).addcmul(gain, images)


def _sheet(
    sheet: Strokes, fade: Fade | None, pool: Tensor, x: Tensor, y: Tensor
) -> tuple[Tensor, Tensor]:
    """Each pixel's colour and opacity. All is worked out for rows and columns, then looked up."""
    start, width, height = sheet.places[..., None].unbind(2)
    x0, y0, x1, y1 = sheet.visible[..., None].unbind(2)
    inside = ((y >= y0) & (y < y1))[..., None] & ((x >= x0) & (x < x1))[..., None, :]
    covered, piece = inside.max(dim=1, keepdim=True)

    def by_column(table: Tensor) -> Tensor:
        return table[..., None, :].expand_as(inside).gather(1, piece)[:, 0]

    def by_row(table: Tensor) -> Tensor:
        return table[..., None].expand_as(inside).gather(1, piece)[:, 0]

    left, right, across = map(by_column, _neighbours(_share(x, sheet.whole[..., ::2]), width))
    above, below, down = _neighbours(_share(y, sheet.whole[..., 1::2]), height)
    upper, lower = (
        pool[row + left].float().lerp(pool[row + right].float(), across[..., None])
        for row in (by_row(start + width * above), by_row(start + width * below))
    )
    opacity = covered[:, 0] * by_row(sheet.opacity[..., None])
    if fade is not None:
        u, v = (
            2 * _share(x, sheet.outline[..., ::2]) - 1,
            2 * _share(y, sheet.outline[..., 1::2]) - 1,
        )
        opacity = opacity * fade(by_column(u), by_row(v))
    return upper.lerp(lower, by_row(down)[..., None]), opacity


def _share(positions: Tensor, ends: Tensor) -> Tensor:
    """`[L]` and `[...,2]` -> `[...,L]`: how far along from the first end to the second."""
    first, second = ends[..., None].unbind(-2)
    return ((positions - first) / (second - first)).nan_to_num(0, 0, 0)


def _neighbours(shares: Tensor, length: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The two pixels that each position lies between, and the second's weight."""
    at = (shares * length - 0.5).clamp(min=0).minimum(length - 1)
    first = at.long()
    return first, (first + 1).minimum(length - 1), at - first


def paint_by_piece(painting: Painting, pool: Tensor) -> Tensor:
    """The same as :func:`paint_at_once` on a CPU, but rounded to bytes."""
    pixels, (height, width) = pool.numpy(), painting.size
    row = torch.tensor(painting.fill * width, dtype=torch.uint8)
    images = row.repeat(len(painting.sheets[0].places), height, 1).unflatten(2, (width, 3)).numpy()
    for sheet, fade in zip(painting.sheets, painting.fades, strict=True):
        windows = (sheet.visible - 0.5).ceil().long()  # the pixels whose centres are inside
        scales = sheet.places[..., 1:] / sides(sheet.whole)
        # OpenCV puts a pixel's centre at whole numbers, where boxes put its corner.
        shifts = (windows[..., :2] + 0.5 - sheet.whole[..., :2]) * scales - 0.5
        matrices = torch.cat([scales.diag_embed(), shifts[..., None]], dim=3).numpy()
        places, corners, opacities = (x.tolist() for x in (sheet.places, windows, sheet.opacity))
        for image, piece in (sides(windows) > 0).all(2).nonzero().tolist():
            (start, columns, rows), (x0, y0, x1, y1) = places[image][piece], corners[image][piece]
            window, opacity = images[image, y0:y1, x0:x1], opacities[image][piece]
            patch = cv2.warpAffine(
                pixels[start : start + columns * rows].reshape(rows, columns, 3),
                matrices[image, piece],
                (x1 - x0, y1 - y0),
                window if fade is None and opacity == 1 else None,
                cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                cv2.BORDER_REPLICATE,
            )
            if fade is not None:
                u = _share(torch.arange(x0, x1) + 0.5, sheet.outline[image, piece, ::2])
                v = _share(torch.arange(y0, y1) + 0.5, sheet.outline[image, piece, 1::2])
                mask = opacity * fade(2 * u - 1, 2 * v[:, None] - 1).numpy()
                cv2.blendLinear(patch, window, mask, 1 - mask, window)
            elif opacity < 1:
                cv2.addWeighted(patch, opacity, window, 1 - opacity, 0, window)
    if painting.colours is not None:
        for image, *colours in zip(images, *(x.tolist() for x in painting.colours), strict=True):
            matrix, lift, saturation, value = colours
            mixed = cv2.transform(image, np.column_stack([matrix, [lift] * 3]) + _OFF_DIAGONAL)
            gains = np.diag([1, saturation, value]) + _OFF_DIAGONAL
            hsv = cv2.transform(cv2.cvtColor(mixed, cv2.COLOR_RGB2HSV), gains)
            cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, image)
    return torch.from_numpy(images)
