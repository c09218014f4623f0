"""The ops in plain torch, written for speed: without checks, centring or a test for stopping."""

import torch
from torch import Tensor


def _edges(rois: Tensor, scale: float) -> tuple[Tensor, ...]:
    return *(rois[:, 1:3] * scale).floor().unbind(1), *(rois[:, 3:] * scale).ceil().unbind(1)


def pool_by_masks(features: Tensor, rois: Tensor, scale: float) -> Tensor:
    """One product an image. All images must have the same number of boxes, in order."""
    left, top, right, bottom = (edge[:, None] for edge in _edges(rois, scale))
    y, x = (torch.arange(side, device=rois.device) for side in features.shape[2:])
    rows = ((y >= top) & (y < bottom)) / (bottom - top)
    columns = ((x >= left) & (x < right)) / (right - left)
    masks = (rows[:, :, None] * columns[:, None]).view(len(features), -1, len(y) * len(x))
    return (masks @ features.flatten(2).mT).flatten(0, 1)


def pool_by_table(features: Tensor, rois: Tensor, scale: float) -> Tensor:
    """A summed-area table."""
    image, (left, top, right, bottom) = rois[:, 0].long(), _edges(rois, scale)
    table = torch.nn.functional.pad(features.permute(0, 2, 3, 1), (0, 0, 1, 0, 1, 0))
    table = table.cumsum(1).cumsum(2)
    ys, xs = torch.stack([bottom, top, bottom, top]), torch.stack([right, left, left, right])
    cells = (image * table.shape[1] + ys.long()) * table.shape[2] + xs.long()
    a, b, c, d = table.flatten(0, 2).index_select(0, cells.flatten()).unflatten(0, (4, -1))
    return (a + b - c - d) / ((right - left) * (bottom - top))[:, None]


def lloyd(x: Tensor, centers: Tensor, iterations: int) -> Tensor:
    """Returns the inertia."""

    def scores() -> Tensor:
        return torch.addmm(centers.square().sum(1), x, centers.T, alpha=-2)

    for _ in range(iterations):
        members = scores().argmin(1) == torch.arange(len(centers), device=x.device)[:, None]
        centers = members.to(x.dtype) @ x / members.sum(1, keepdim=True).clamp(min=1)
    return scores().amin(1).sum() + x.flatten().dot(x.flatten())


def diagonal_em(x: Tensor, means: Tensor, floor: float, iterations: int) -> Tensor:
    """Returns the means."""
    squares = x.square()
    variances = (squares.mean(0) - x.mean(0).square() + floor).expand_as(means)
    counts = torch.ones_like(means[:, :1])
    for _ in range(iterations):
        constant = counts.log().T - (variances.log() + means.square() / variances).sum(1) / 2
        joint = constant + x @ (means / variances).T - squares @ (0.5 / variances).T
        shares = joint.softmax(1).T
        counts = shares.sum(1, keepdim=True)
        means = shares @ x / counts
        variances = (shares @ squares / counts - means.square()).clamp(min=0) + floor
    return means


def gram_mmd(x: Tensor, y: Tensor) -> Tensor:
    """With the default bandwidths, from one exponential and repeated squaring."""
    points = torch.cat([x, y]).detach()
    widest = 8 * (points - points.mean(0)).square().sum() / (len(points) - 1)

    def mean_kernel(u: Tensor, v: Tensor) -> Tensor:
        distances = torch.addmm(
            u.square().sum(1, keepdim=True) + v.square().sum(1), u, v.T, alpha=-2
        )
        total = term = (distances / -widest).exp()
        for _ in range(4):
            term = term.square()
            total = total + term
        return total.mean()

    return mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y)
