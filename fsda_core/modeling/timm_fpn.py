"""A feature pyramid on any convolutional network of timm's, for Detectron2's own detectors."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from torch import Tensor, nn

from .imagenet import ImageNetBackbone, TimmBackbone

_STRIDES = {"c2": 4, "c3": 8, "c4": 16, "c5": 32}


class _BottomUp(TimmBackbone):
    def __init__(self, name: str) -> None:
        super().__init__(name, list(_STRIDES.values()))
        self._out_features = list(_STRIDES)
        self._out_feature_strides = _STRIDES
        self._out_feature_channels = dict(zip(_STRIDES, self.body_channels, strict=True))

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return dict(zip(_STRIDES, self.body_maps(x), strict=True))


class TimmFPN(FPN, ImageNetBackbone):
    """Takes RGB in 0..1 and returns `p2` to `p6`."""

    def load_pretrained(self) -> None:
        self.bottom_up.load_pretrained()

    def pretrained_parameters(self) -> list[nn.Parameter]:
        return self.bottom_up.pretrained_parameters()


@BACKBONE_REGISTRY.register()
def build_timm_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmFPN:
    fpn = cfg.MODEL.FPN
    bottom_up = _BottomUp(cfg.MODEL.TIMM.NAME)
    return TimmFPN(bottom_up, list(_STRIDES), fpn.OUT_CHANNELS, fpn.NORM, LastLevelMaxPool())
