from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from .spec import STRIDES, YoloSpec

_OUTPUT_LAYERS = {4: "c3", 6: "c4", 9: "c5"}


class CSPDarknet(Backbone):
    """YOLOv5's layers 0 to 9. Takes RGB in 0..1 and returns `c3`, `c4` and `c5`."""

    def __init__(self, spec: YoloSpec) -> None:
        super().__init__()
        channels = spec.channels
        layers = [spec.stem(64)]
        for width, repeats in ((128, 3), (256, 6 if spec.layout == "v6" else 9), (512, 9)):
            layers.append(spec.conv(channels(width // 2), width, kernel=3, stride=2))
            layers.append(spec.block(channels(width), width, repeats, shortcut=True))
        layers.append(spec.conv(channels(512), 1024, kernel=3, stride=2))
        pooling = spec.pooling(channels(1024), 1024)
        block = spec.block(channels(1024), 1024, 3, shortcut=spec.layout == "v6")
        layers += [block, pooling] if spec.layout == "v6" else [pooling, block]
        self.layers = nn.ModuleList(layers)

        self._out_features = list(STRIDES)
        self._out_feature_strides = STRIDES
        self._out_feature_channels = {name: channels(32 * s) for name, s in STRIDES.items()}

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        features = {}
        for index, layer in enumerate(self.layers):
            x = layer(x)
            if index in _OUTPUT_LAYERS:
                features[_OUTPUT_LAYERS[index]] = x
        return features


@BACKBONE_REGISTRY.register()
def build_yolov5_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> CSPDarknet:
    return CSPDarknet(YoloSpec.from_config(cfg))
