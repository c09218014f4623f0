"""Swapping the pixels of pairs of boxes, for augmentation. A crowded image has scores of pairs."""

import cv2
import numpy as np
import torch

from .native import is_native

torch.library.define(
    "fsda::swap_boxes_",
    "(Tensor(a!) image, Tensor boxes, Tensor sigmas, Tensor pairs, Tensor peaks) -> Tensor",
)


def swap_boxes(
    image: np.ndarray, boxes: np.ndarray, sigmas: np.ndarray, pairs: np.ndarray, peaks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """
    For each pair in turn, stretch each box's pixels over the other, and blend them there as
    `mask * incoming + (1 - mask) * original`. The mask is a bell on the box's centre.

    Args:
        image: `[H,W,3]` uint8.
        boxes: `[K,4]` int64 corners. Those in `pairs` must have an area and lie within the image.
        sigmas: `[K]`, each bell's deviation as a share of its box. Infinity makes it flat.
        pairs: `[P,2]` int64 indices into `boxes`.
        peaks: `[P]`, the height of each pair's bells.

    Returns:
        The new image, and for each box the one whose object now prevails in it.
    """
    near, far = boxes[pairs, :2], boxes[pairs, 2:]
    if (pairs < 0).any() or ((near < 0) | (near >= far) | (far > image.shape[1::-1])).any():
        raise ValueError("the boxes to swap must have an area and lie within the image")
    image = image.copy()
    if is_native(torch.device("cpu")):
        arrays = map(torch.from_numpy, (image, boxes, sigmas, pairs, peaks))
        return image, torch.ops.fsda.swap_boxes_(*arrays).numpy()
    origins = np.arange(len(boxes))
    for pair, peak in zip(pairs, peaks, strict=True):
        regions = [image[y0:y1, x0:x1] for x0, y0, x1, y1 in boxes[pair]]
        incoming = [cv2.resize(other, own.shape[1::-1]) for own, other in (regions, regions[::-1])]
        for box, origin, region, pixels in zip(
            pair, origins[pair[::-1]], regions, incoming, strict=True
        ):
            y, x = ((np.arange(n) + 0.5) / n - 0.5 for n in region.shape[:2])
            mask = peak * np.exp(-(x**2 + y[:, None] ** 2) / (2 * sigmas[box] ** 2))[..., None]
            region[:] = np.rint(mask * pixels + (1 - mask) * region)
            if mask.mean() > 0.5:
                origins[box] = origin
    return image, origins
