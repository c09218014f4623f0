"""Two additions to the paper, which treat colour apart from what an image shows."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..stylegan2 import Generator

_LAYOUT_SIDE = 64
_MIN_VARIANCE = 1e-4  # about one grey level, squared


@torch.no_grad()
def match_colours(generator: Generator, generated: Tensor, targets: Tensor) -> Tensor:
    """
    Give the generator's images the colour mean and covariance of `targets`, by the linear map that
    moves colours least. The image is a sum of linear layers, so that map folds into them.

    Returns:
        Its `[3,3]` matrix.
    """
    pixels = [images.transpose(0, 1).flatten(1).double() for images in (generated, targets)]
    ridge = _MIN_VARIANCE * torch.eye(3, device=generated.device)
    source, target = (colours.cov() + ridge for colours in pixels)
    root, inverse_root = _power(source, 0.5), _power(source, -0.5)
    transport = inverse_root @ _power(root @ target @ root, 0.5) @ inverse_root
    shift = pixels[1].mean(1) - transport @ pixels[0].mean(1)
    for name, parameter in generator.to_rgb.named_parameters():
        if "style" not in name:
            parameter.copy_(torch.tensordot(transport.float(), parameter, 1))
    generator.get_parameter(f"to_rgb.{len(generator.to_rgb) - 1}.bias").add_(shift)
    return transport.float()


def layout_loss(original: Tensor, restyled: Tensor) -> Tensor:
    """
    One minus the correlation of each channel with the original's. Tint and contrast are free, as is
    fine texture in a large image; it grows when objects fade or move away from their labels.
    """
    side = min(_LAYOUT_SIDE, *original.shape[2:])
    a, b = (F.adaptive_avg_pool2d(images, side).flatten(2) for images in (original, restyled))
    return 1 - F.cosine_similarity(a - a.mean(2, True), b - b.mean(2, True), dim=2, eps=1e-3).mean()


def _power(symmetric: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(symmetric)
    return vectors * values**exponent @ vectors.T
