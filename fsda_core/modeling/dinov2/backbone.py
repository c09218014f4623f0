import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from ..imagenet import ImageNetBackbone, create_timm_model
from .head import Conv
from .pretrained import DETAIL_NETWORK, published_weights
from .transformer import STRIDE, TAPS, Transformer

_DETAIL_LAYERS = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2")
_DETAIL_CHANNELS = 128


class DINOv2Backbone(ImageNetBackbone):
    """
    Takes RGB in 0..1. `c4` is what DINOv2 makes of each patch. Patches are too coarse for edges and
    small objects, so `c3` comes from the first two stages of an ImageNet ResNet-18.

    Args:
        trained_blocks: how many of the transformer's last blocks learn. The ResNet's first stage
            learns only if all do.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, width: int, depth: int, trained_blocks: int, channels: int) -> None:
        super().__init__()
        self.width, self.depth = width, depth
        resnet = create_timm_model(DETAIL_NETWORK, pretrained=False)
        self.detail = nn.Sequential()
        for name in _DETAIL_LAYERS:
            self.detail.add_module(name, getattr(resnet, name))
        self.transformer = Transformer(width, depth)
        self.projection = Conv(TAPS * width, channels, kernel=1)
        for name, values in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)

        self.transformer.requires_grad_(False)
        self.transformer.blocks[max(0, depth - trained_blocks) :].requires_grad_(True)
        self.detail[:-1].requires_grad_(trained_blocks >= depth)
        self._out_features = ["c3", "c4"]
        self._out_feature_strides = {"c3": STRIDE // 2, "c4": STRIDE}
        self._out_feature_channels = {"c3": _DETAIL_CHANNELS, "c4": channels}

    def load_pretrained(self) -> None:
        transformer, resnet = published_weights(self.width, self.depth)
        self.transformer.load_published(transformer)
        self.detail.load_state_dict({name: resnet[name] for name in self.detail.state_dict()})

    def pretrained_parameters(self) -> list[nn.Parameter]:
        return [*self.detail.parameters(), *self.transformer.parameters()]

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        x = (x - self.mean.to(x.dtype)) / self.std.to(x.dtype)
        return {"c3": self.detail(x), "c4": self.projection(self.transformer(x))}


@BACKBONE_REGISTRY.register()
def build_dinov2_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> DINOv2Backbone:
    own = cfg.MODEL.DINOV2
    return DINOv2Backbone(own.WIDTH, own.DEPTH, own.TRAINED_BLOCKS, own.CHANNELS)
