"""Batch-norm statistics from the target images (Schneider et al., 2020)."""

import torch
from torch import Tensor, nn

from ..data import Dataset
from ..data.dataset import Record, training_scale
from ..data.images import read_image, read_resized
from ..inference.tiles import cut
from ..modeling import Detector

_MOST_IMAGES = 32  # or tiles; they pass as one batch


def batch_norms(detector: Detector) -> list[nn.BatchNorm2d]:
    """Not Detectron2's frozen ones, whose buffers need not be statistics."""
    return [layer for layer in detector.modules() if isinstance(layer, nn.BatchNorm2d)]


@torch.no_grad()
def blend_statistics(detector: Detector, targets: Dataset, side: int, source_images: int) -> None:
    """
    Move the statistics below the head towards those of `targets`, at the long side `side`, or in
    the detector's tiles if it has any. A few images give poor estimates, so the source's count as
    much as `source_images` more.
    """
    records = targets.records[:_MOST_IMAGES]
    tiles_each = _MOST_IMAGES // len(records)
    batch = detector.stacked([x for r in records for x in _inputs(detector, r, side, tiles_each)])
    share = len(records) / (len(records) + source_images)

    # Before the layer runs, so that each one sees the inputs that it will see in prediction.
    def blend(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        variance, mean = torch.var_mean(inputs[0].float(), dim=(0, 2, 3), correction=0)
        norm.get_buffer("running_mean").lerp_(mean, share)
        norm.get_buffer("running_var").lerp_(variance, share)

    hooks = []
    for norm in batch_norms(detector.eval()):
        norm.momentum = None  # turns off the fused kernel, which runs no hook
        hooks.append(norm.register_forward_pre_hook(blend))
    detector.head_inputs(detector.features(batch))
    for hook in hooks:
        hook.remove()


def _inputs(detector: Detector, record: Record, side: int, most: int) -> Tensor:
    """`[N,3,H,W]`: the scaled image, or up to `most` of its tiles."""
    if detector.resizing.frame:
        tiles, _ = cut(torch.tensor(read_image(record)).permute(2, 0, 1), detector.resizing)
        order = torch.randperm(len(tiles), generator=torch.Generator().manual_seed(0))
        return tiles[order[:most]]
    size = (max(1, round(training_scale(record, side) * record[k])) for k in ("width", "height"))
    return torch.tensor(read_resized(record, *size)).permute(2, 0, 1)[None]
