"""ONNX operators that torch's exporter does not write. Their Python forms serve tracing alone."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function


def shape_of(tensor: Tensor) -> Tensor:
    """As a tensor, so that the graph takes every size."""
    return torch._shape_as_tensor(tensor)


def resize(images: Tensor, size: Tensor, antialias: bool) -> Tensor:
    """`F.interpolate`'s bilinear mode, from `[N,C,H,W]` to the height and width `size`."""
    return _Resize.apply(images, torch.cat([shape_of(images)[:2], size]), antialias)


def suppress(boxes: Tensor, scores: Tensor, most: int, iou: float, threshold: float) -> Tensor:
    """NMS of `[N,P,4]` boxes with `[N,P,C]` scores -> `[K,3]`: image, class and box."""
    limits = map(torch.tensor, ([most], [float(iou)], [float(threshold)]))
    return _NonMaxSuppression.apply(boxes, scores.transpose(1, 2), *limits)


class _Resize(Function):
    @staticmethod
    def forward(_: Any, images: Tensor, shape: Tensor, antialias: bool) -> Tensor:
        return images.new_zeros(shape.tolist())

    @staticmethod
    def symbolic(graph: Any, images: Any, shape: Any, antialias: bool) -> Any:
        absent = graph.op("prim::Constant")
        absent.setType(torch._C.OptionalType.ofTensor())
        flags = {"antialias_i": int(antialias), "exclude_outside_i": int(antialias)}
        resized = graph.op("Resize", images, absent, absent, shape, mode_s="linear", **flags)
        return resized.setType(images.type().with_sizes([None] * 4))


class _NonMaxSuppression(Function):
    @staticmethod
    def forward(_: Any, *inputs: Tensor) -> Tensor:
        return torch.zeros(2, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        return graph.op("NonMaxSuppression", *inputs)
