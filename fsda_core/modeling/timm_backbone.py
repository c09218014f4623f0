from typing import Any

import timm
import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor

from ..errors import UserError
from .yolo.spec import STRIDES, YoloSpec


class TimmBackbone(Backbone):
    """
    An ImageNet network in the place of YOLOv5's backbone, ending in the same pooling layer.

    Takes RGB in 0..1 and returns `c3`, `c4` and `c5`. Building one downloads nothing; see
    :meth:`load_pretrained`.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, spec: YoloSpec) -> None:
        super().__init__()
        self.name = name
        self.body = _create(name, pretrained=False)
        info = self.body.feature_info
        last_of_stride = {stride: index for index, stride in enumerate(info.reduction())}
        any_size = not self.body.pretrained_cfg.get("fixed_input_size")
        channels_first = getattr(self.body, "output_fmt", "NCHW") == "NCHW"
        if not (any_size and channels_first and set(STRIDES.values()) <= set(last_of_stride)):
            raise UserError(
                f"MODEL.TIMM.NAME: {name} does not give maps at strides 8, 16 and 32 for images of "
                "any size. Choose a convolutional network."
            )
        self.indices = {feature: last_of_stride[stride] for feature, stride in STRIDES.items()}
        channels = {feature: info.channels()[index] for feature, index in self.indices.items()}
        self.pooling = spec.pooling(channels["c5"], 1024)
        for statistic in ("mean", "std"):
            values = torch.tensor(self.body.pretrained_cfg[statistic])
            self.register_buffer(statistic, values.view(3, 1, 1))

        self._out_features = list(STRIDES)
        self._out_feature_strides = STRIDES
        self._out_feature_channels = {**channels, "c5": spec.channels(1024)}

    def load_pretrained(self) -> None:
        """Fetch the ImageNet weights, or take them from Hugging Face's cache."""
        try:
            pretrained = _create(self.name, pretrained=True)
        except UserError as error:
            raise UserError(
                f"{error}\nConnect to huggingface.co once, or start from a file (--weights FILE) "
                "or from nothing (--weights scratch, or MODEL.TIMM.PRETRAINED False)."
            ) from error
        self.body.load_state_dict(pretrained.state_dict())

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        maps = self.body((x - self.mean) / self.std)
        features = {feature: maps[index] for feature, index in self.indices.items()}
        return {**features, "c5": self.pooling(features["c5"])}


def _create(name: str, pretrained: bool) -> Any:
    # The name may come from a checkpoint, and timm would follow a prefix such as "hf-hub:".
    if ":" in name or not timm.is_model(name):
        raise UserError(f"MODEL.TIMM.NAME: {name!r} is not among timm.list_models().")
    try:
        return timm.create_model(name, pretrained=pretrained, features_only=True)
    except Exception as error:  # timm passes on whatever its HTTP client raises
        raise UserError(f"Cannot load timm's {name}: {error}") from error


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmBackbone:
    return TimmBackbone(cfg.MODEL.TIMM.NAME, YoloSpec.from_config(cfg))
