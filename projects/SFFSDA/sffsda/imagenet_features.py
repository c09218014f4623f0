from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fsda_core.modeling.fusion import fold_batch_norms, use_cpu_kernels
from fsda_core.modeling.imagenet import create_timm_model


class Standardize(nn.Module):
    """
    Images from -1 to 1, as a network wants them whose statistics are for 0 to 1. torchvision's
    `normalize` sends those from the host in each call, which a CUDA graph cannot do.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("centre", 2 * torch.tensor(mean).view(-1, 1, 1) - 1)
        self.register_buffer("spread", 2 * torch.tensor(std).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.centre) / self.spread


class ImageNetFeatures(nn.Module):
    """A frozen timm network on images from -1 to 1. Small ones are only doubled in size."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__()
        network = use_cpu_kernels(create_timm_model(name, pretrained=True, **options))
        self.network = fold_batch_norms(network).to(memory_format=torch.channels_last)
        self.standardize = Standardize(*map(network.pretrained_cfg.get, ("mean", "std")))
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Any:
        expects = self.network.pretrained_cfg
        side = expects["input_size"][-1]
        side = side if expects.get("fixed_input_size") else min(side, 2 * images.shape[3])
        images = F.interpolate(images, side, mode="bilinear", antialias=side < images.shape[3])
        images = images.contiguous(memory_format=torch.channels_last)
        return self.network(self.standardize(images))
