"""Each takes RGB in 0..1, and returns its maps from fine to coarse as `p0`, `p1` and so on."""

from collections.abc import Iterable, Sequence
from functools import partial

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import mobilenet_v3_large, vgg
from torchvision.models.detection.ssd import SSDFeatureExtractorVGG
from torchvision.models.detection.ssdlite import SSDLiteFeatureExtractorMobileNet
from torchvision.ops import Conv2dNormActivation

from ..imagenet import ImageNetBackbone, TimmBackbone, imagenet_weights

SSDLITE_NORM = partial(nn.BatchNorm2d, eps=1e-3, momentum=0.03)
_LIGHT_WIDTH = 96
_IMAGENET_VGG = "vgg16.tv_in1k"
_IMAGENET_MEAN, _IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class VGG16Backbone(ImageNetBackbone):
    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.body = SSDFeatureExtractorVGG(vgg.make_layers(vgg.cfgs["D"]), highres=False)
        # In 0..255. They are among the weights, since an imported file brings Caffe's.
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(_IMAGENET_STD).view(3, 1, 1))
        _declare(self, [512, 1024, 512, 256, 256, 256], [8, 16, 32, 64, 100, 300])

    def load_pretrained(self) -> None:
        weights = imagenet_weights(_IMAGENET_VGG).values()
        for parameter, weight in zip(self.pretrained_parameters(), weights, strict=True):
            parameter.data.copy_(weight)

    def pretrained_parameters(self) -> list[nn.Parameter]:
        conv5 = self.body.extra[0][:-1]
        return [*self.body.features.parameters(), *conv5.parameters()]

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return _named(self.body((255 * x - self.mean) / self.std).values())


class SSDLiteBackbone(Backbone):
    """MobileNetV3-Large, for torchvision's checkpoints."""

    def __init__(self, reduced_tail: bool) -> None:
        super().__init__()
        layers = mobilenet_v3_large(norm_layer=SSDLITE_NORM, reduced_tail=reduced_tail).features
        self.body = SSDLiteFeatureExtractorMobileNet(layers, 13, SSDLITE_NORM)
        channels = [672, layers[-1].out_channels, 512, 256, 256, 128]
        _declare(self, channels, [16, 32, 64, 128, 256, 512])

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return _named(self.body(2 * x - 1).values())


class LightBackbone(TimmBackbone):
    """
    A timm network and two further levels. Unlike in SSD, coarse maps are added to the finer ones:
    at stride 8 a small network is too shallow to tell what it sees.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name, [8, 16, 32])
        self.laterals = nn.ModuleList(
            Conv2dNormActivation(inputs, _LIGHT_WIDTH, 1) for inputs in self.body_channels
        )
        self.mixers = nn.ModuleList(_separable(stride=1) for _ in range(2))
        self.extras = nn.ModuleList(_separable(stride=2) for _ in range(2))
        _declare(self, [_LIGHT_WIDTH] * 5, [8, 16, 32, 64, 128])

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        maps = [layer(level) for layer, level in zip(self.laterals, self.body_maps(x), strict=True)]
        for level in (1, 0):
            coarser = F.interpolate(maps[level + 1], maps[level].shape[2:])
            maps[level] = self.mixers[level](maps[level] + coarser)
        for extra in self.extras:
            maps.append(extra(maps[-1]))
        return _named(maps)


def _separable(stride: int) -> nn.Module:
    return nn.Sequential(
        Conv2dNormActivation(_LIGHT_WIDTH, _LIGHT_WIDTH, 3, stride, groups=_LIGHT_WIDTH),
        Conv2dNormActivation(_LIGHT_WIDTH, _LIGHT_WIDTH, 1),
    )


def _named(values: Iterable) -> dict:
    return {f"p{level}": value for level, value in enumerate(values)}


def _declare(backbone: Backbone, channels: Sequence[int], strides: Sequence[int]) -> None:
    backbone._out_features = list(_named(channels))
    backbone._out_feature_channels = _named(channels)
    backbone._out_feature_strides = _named(strides)


@BACKBONE_REGISTRY.register()
def build_ssd_vgg16_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    return VGG16Backbone()


@BACKBONE_REGISTRY.register()
def build_ssdlite_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    return SSDLiteBackbone(cfg.MODEL.SSD.REDUCED_TAIL)


@BACKBONE_REGISTRY.register()
def build_ssd_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    return LightBackbone(cfg.MODEL.TIMM.NAME)
