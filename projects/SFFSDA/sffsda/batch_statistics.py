"""Batch-norm statistics from the target images (Schneider et al., 2020)."""

import torch
from torch import Tensor, nn

from fsda_core.data import Dataset, Domain
from fsda_core.data.pool import ImagePool
from fsda_core.modeling import Detector

_MOST_IMAGES = 32  # they pass as one batch


def batch_norms(detector: Detector) -> list[nn.BatchNorm2d]:
    """Not Detectron2's frozen ones, whose buffers need not be statistics."""
    return [layer for layer in detector.modules() if isinstance(layer, nn.BatchNorm2d)]


@torch.no_grad()
def blend_statistics(detector: Detector, targets: Dataset, side: int, source_images: int) -> None:
    """
    Move the statistics below the head towards those of `targets`, at the long side `side`. A few
    images give poor estimates, so the source's count as much as `source_images` more.
    """
    pool = ImagePool({Domain.TARGET: targets.records}, side, cache_bytes=0)
    count = min(len(targets.records), _MOST_IMAGES)
    images = (pool.get(Domain.TARGET, index).image for index in range(count))
    share = count / (count + source_images)

    # Before the layer runs, so that each one sees the inputs that it will see in prediction.
    def blend(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3), correction=0)
        norm.get_buffer("running_mean").lerp_(mean, share)
        norm.get_buffer("running_var").lerp_(variance, share)

    hooks = []
    for norm in batch_norms(detector.eval()):
        norm.momentum = None  # turns off the fused kernel, which runs no hook
        hooks.append(norm.register_forward_pre_hook(blend))
    batch = [{"image": torch.tensor(image).permute(2, 0, 1)} for image in images]
    detector.head_inputs(detector.extract_features(batch))
    for hook in hooks:
        hook.remove()
