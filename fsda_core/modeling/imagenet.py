"""ImageNet networks from timm."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from detectron2.modeling import Backbone
from torch import Tensor, nn

from ..errors import UserError


class ImageNetBackbone(Backbone):
    """A backbone that can start from ImageNet weights. Building one downloads nothing."""

    def load_pretrained(self) -> None:
        """Fetch the weights, or take them from Hugging Face's cache."""
        raise NotImplementedError

    def pretrained_parameters(self) -> list[nn.Parameter]:
        """Those that :meth:`load_pretrained` sets."""
        raise NotImplementedError


class TimmBackbone(ImageNetBackbone):
    """The part of a backbone that is the timm network `name`."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, strides: Sequence[int]) -> None:
        super().__init__()
        self.name = name
        self.body = create_timm_model(name, pretrained=False, features_only=True)
        info = self.body.feature_info
        last_of_stride = {stride: index for index, stride in enumerate(info.reduction())}
        any_size = not self.body.pretrained_cfg.get("fixed_input_size")
        channels_first = getattr(self.body, "output_fmt", "NCHW") == "NCHW"
        if not (any_size and channels_first and set(strides) <= set(last_of_stride)):
            raise UserError(
                f"MODEL.TIMM.NAME: {name} does not give maps at strides 8, 16 and 32 for images of "
                "any size. Choose a convolutional network."
            )
        self.indices = [last_of_stride[stride] for stride in strides]
        self.body_channels = [info.channels()[index] for index in self.indices]
        for statistic in ("mean", "std"):
            values = torch.tensor(self.body.pretrained_cfg[statistic])
            self.register_buffer(statistic, values.view(3, 1, 1))

    def load_pretrained(self) -> None:
        self.body.load_state_dict(imagenet_weights(self.name))

    def pretrained_parameters(self) -> list[nn.Parameter]:
        return list(self.body.parameters())

    def body_maps(self, x: Tensor) -> list[Tensor]:
        """RGB in 0..1 -> a map for each stride."""
        maps = self.body((x - self.mean) / self.std)
        return [maps[index] for index in self.indices]


def imagenet_weights(name: str) -> dict[str, Tensor]:
    try:
        return create_timm_model(name, pretrained=True, features_only=True).state_dict()
    except UserError as error:
        raise UserError(
            f"{error}\nConnect to huggingface.co once, or start from a file (--weights FILE) "
            "or from nothing (--weights scratch, or MODEL.TIMM.PRETRAINED False)."
        ) from error


def create_timm_model(name: str, **options: Any) -> Any:
    # The name may come from a checkpoint, and timm would follow a prefix such as "hf-hub:".
    if ":" in name or not timm.is_model(name):
        raise UserError(f"The network {name!r} is not among timm.list_models().")
    try:
        return timm.create_model(name, **options)
    except Exception as error:  # timm passes on whatever its HTTP client raises
        raise UserError(f"Cannot load timm's {name}: {error}") from error
