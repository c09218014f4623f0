"""
Turning a public YOLOv5 checkpoint into our config keys and state dict.

Those files pickle the whole module tree. It arrives here as inert objects that have the original
classes' names and attributes, and none of their code.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...errors import some_of
from ..foreign_files import Imported, UnsupportedModelError, register_importer
from ..pickled_modules import named_modules, named_tensors
from .spec import LAYOUTS, STRIDES

_HEAD_LAYER = 24
_PREFIXES = {
    **{index: f"backbone.layers.{index}" for index in range(10)},
    10: "neck.lateral5",
    13: "neck.top_down4",
    14: "neck.lateral4",
    17: "neck.top_down3",
    18: "neck.downsample3",
    20: "neck.bottom_up4",
    21: "neck.downsample4",
    23: "neck.bottom_up5",
}
# The layers that read something other than their predecessor alone.
_WIRING = {12: [-1, 6], 16: [-1, 4], 19: [-1, 14], 22: [-1, 10], _HEAD_LAYER: [17, 20, 23]}
_ACTIVATIONS = {"SiLU": "silu", "Hardswish": "hardswish", "LeakyReLU": "leaky_relu", "ReLU": "relu"}
# A module that gives another family away. Later families reuse earlier ones' blocks, so go first.
_OTHER_FAMILIES = {
    "RTDETRDecoder": "RT-DETR",
    "A2C2f": "YOLO12",
    "C3k2": "YOLO11 or later",
    "SCDown": "YOLOv10",
    "RepNCSPELAN4": "YOLOv9",
    "C2f": "YOLOv8",
    "MP": "YOLOv7",
    "RepVGGBlock": "YOLOv6",
}


@register_importer(
    "the anchor-based, three-level YOLOv5 of releases 3.0 to 7.0",
    # With those of the families that are refused by name.
    pickled_packages=("models", "utils", "yolov5", "yolov6", "ultralytics"),
)
def import_yolov5(path: Path, content: Any) -> Imported | None:
    if not (isinstance(content, dict) and hasattr(model := _model(content), "_modules")):
        return None
    try:
        if kind := _other_kind(model):
            raise UnsupportedModelError(path, kind)
        layers = _layers(model)
        state = {
            f"{prefix}.{name}": tensor
            for index, prefix in _PREFIXES.items()
            for name, tensor in named_tensors(layers[index])
        }
        head = layers[_HEAD_LAYER]
        state |= {f"head.predictors.{name}": t for name, t in named_tensors(head._modules["m"])}
        state["head.anchors"] = _anchors(head)
        layout = _layout(layers)
        config = {
            "MODEL.META_ARCHITECTURE": "YOLOv5",
            "MODEL.BACKBONE.NAME": "build_yolov5_backbone",
            "MODEL.CLASSES": _class_names(model, head.nc),
            "MODEL.YOLO.LAYOUT": layout,
            "MODEL.YOLO.ACTIVATION": _activation(model, layout, path),
            "MODEL.YOLO.DEPTH": float(model.yaml["depth_multiple"]),
            "MODEL.YOLO.WIDTH": float(model.yaml["width_multiple"]),
            "MODEL.YOLO.ANCHORS": state["head.anchors"].tolist(),
            "TEST.DETECTIONS_PER_IMAGE": 300,
            **_training_size(content),
        }
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise UnsupportedModelError(path, "damaged or non-YOLOv5") from error
    return Imported(config, state)


def _model(content: dict[str, Any]) -> Any:
    # A file saved during training holds both; the average is the one that was evaluated.
    return content["ema"] if hasattr(content.get("ema"), "_modules") else content.get("model")


def _layers(model: Any) -> list[Any]:
    return list(model._modules["model"]._modules.values())


def _kind(module: Any) -> str:
    return type(module).__name__


def _other_kind(model: Any) -> str | None:
    parts = [part for _, part in named_modules(model)]
    kinds = {_kind(part) for part in parts}
    if family := next((name for kind, name in _OTHER_FAMILIES.items() if kind in kinds), None):
        return family
    if type(model).__module__.startswith("ultralytics"):
        return "YOLOv5u (anchor-free)" if "C3" in kinds else "later Ultralytics YOLO"
    if "Segment" in kinds or "Classify" in kinds:
        return "YOLOv5 segmentation" if "Segment" in kinds else "YOLOv5 classification"
    layers = _layers(model)
    if (levels := len(layers[-1]._buffers["anchors"])) > len(STRIDES):
        return f"YOLOv5 P6 or P2 ({levels}-level)"
    if any(_kind(part) == "Conv" and "bn" not in part._modules for part in parts):
        return "fused (batch-norm-free) YOLOv5"
    # These settings leave no trace in the tensors' shapes, which loading checks.
    wiring = {index: layer.f for index, layer in enumerate(layers) if layer.f != -1}
    with_shortcuts = {
        index
        for index, layer in enumerate(layers)
        if any(getattr(part, "add", False) for _, part in named_modules(layer))
    }
    expected_shortcuts = {2, 4, 6, 8} if _layout(layers) == "v6" else {2, 4, 6}
    if wiring != _WIRING or with_shortcuts != expected_shortcuts:
        return "YOLOv3 or customised YOLOv5"
    return None


def _layout(layers: list[Any]) -> str:
    if _kind(layers[0]) != "Focus":
        return "v6"
    return "v3" if _kind(layers[2]) == "BottleneckCSP" else "v5"


def _activation(model: Any, layout: str, path: Path) -> str:
    acts = [part._modules["act"] for _, part in named_modules(model) if _kind(part) == "Conv"]
    kinds = sorted({_kind(act) for act in acts})
    usual_slopes = all(getattr(act, "negative_slope", 0.1) == 0.1 for act in acts)
    if len(kinds) != 1 or kinds[0] not in _ACTIVATIONS or not usual_slopes:
        raise UnsupportedModelError(path, f"customised YOLOv5 ({some_of(kinds)} activation)")
    return "" if _ACTIVATIONS[kinds[0]] == LAYOUTS[layout] else _ACTIVATIONS[kinds[0]]


def _anchors(head: Any) -> Tensor:
    """In pixels. From the buffers, not the model's YAML, which does not follow anchor fitting."""
    if (in_pixels := head._buffers.get("anchor_grid")) is not None:  # up to release 5.0
        return in_pixels.float().view(len(STRIDES), -1, 2)
    return head._buffers["anchors"].float() * torch.tensor([*STRIDES.values()]).view(-1, 1, 1)


def _class_names(model: Any, count: int) -> list[str]:
    names = getattr(model, "names", None) or range(count)  # a list, or from 6.2 a dict by index
    return [str(names[index]) for index in range(count)]


def _training_size(content: dict[str, Any]) -> dict[str, int]:
    options = content.get("opt") or {}
    size = getattr(options, "__dict__", options).get("imgsz")
    if size is None:
        return {}
    # YOLOv5 rounds the size up to its coarsest stride, but records the one that was typed.
    return {"INPUT.MAX_SIZE_TRAIN": -(-int(size) // 32) * 32}
