"""Batch-norm statistics from the target images (Schneider et al., 2020)."""

import torch
from torch import Tensor, nn

from fsda_core.data import Dataset
from fsda_core.data.dataset import training_scale
from fsda_core.data.images import read_image
from fsda_core.data.transforms import resized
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
    count, images = min(len(targets.records), _MOST_IMAGES), []
    for record in targets.records[:count]:
        scale = training_scale(record, side)
        size = (max(1, round(scale * record[key])) for key in ("width", "height"))
        images.append(torch.tensor(resized(read_image(record, scale), *size)).permute(2, 0, 1))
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
    detector.head_inputs(detector.features(detector.stacked(images)))
    for hook in hooks:
        hook.remove()
