from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from torch import Tensor

from ..imagenet import TimmBackbone
from .spec import STRIDES, YoloSpec


class YoloTimmBackbone(TimmBackbone):
    """
    An ImageNet network in the place of YOLOv5's backbone, ending in the same pooling layer. Takes
    RGB in 0..1 and returns `c3`, `c4` and `c5`.
    """

    def __init__(self, name: str, spec: YoloSpec) -> None:
        super().__init__(name, list(STRIDES.values()))
        channels = dict(zip(STRIDES, self.body_channels, strict=True))
        self.pooling = spec.pooling(channels["c5"], 1024)
        self._out_features = list(STRIDES)
        self._out_feature_strides = STRIDES
        self._out_feature_channels = {**channels, "c5": spec.channels(1024)}

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        features = dict(zip(STRIDES, self.body_maps(x), strict=True))
        return {**features, "c5": self.pooling(features["c5"])}


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> YoloTimmBackbone:
    return YoloTimmBackbone(cfg.MODEL.TIMM.NAME, YoloSpec.from_config(cfg))
