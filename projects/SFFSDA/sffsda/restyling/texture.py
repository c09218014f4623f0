"""
An addition to the paper. In a thousand steps on eight images, a small discriminator learns the
target's colours, but not its edges and textures. An ImageNet network already knows what those are.
"""

import torch
from torch import Tensor

from fsda_core.errors import UserError

from ..imagenet_features import ImageNetFeatures


class TextureLoss:
    """How far each feature channel's mean and spread over a batch are from the target images'."""

    def __init__(self, network: str, targets: Tensor) -> None:
        try:
            self.features = ImageNetFeatures(network, features_only=True).to(targets.device)
        except UserError as error:
            raise UserError(
                f"{error}\nConnect to huggingface.co once, or pass SFFSDA.ADAPT.TEXTURE_WEIGHT 0."
            ) from error
        self.wanted = self._statistics(targets)

    def __call__(self, images: Tensor) -> Tensor:
        pairs = zip(self._statistics(images), self.wanted, strict=True)
        return torch.stack([(own - t).square().sum() / t.square().sum() for own, t in pairs]).sum()

    def _statistics(self, images: Tensor) -> list[Tensor]:
        moments = (torch.var_mean(level, (0, 2, 3)) for level in self.features(images))
        return [torch.cat([mean, (variance + 1e-5).sqrt()]) for variance, mean in moments]
