"""Quicker forms of a network's layers, which compute the same."""

import copy
from itertools import pairwise
from typing import TypeVar
from weakref import WeakKeyDictionary

import torch
from timm.layers import BatchNormAct2d, ConvNormAct
from timm.models._efficientnet_blocks import DepthwiseSeparableConv, InvertedResidual
from torch import Tensor, nn
from torch.backends.cpu import get_cpu_capability
from torch.nn.utils import fuse_conv_bn_eval

from ..ops.batch_norm import can_fuse, fused_batch_norm
from ..ops.depthwise import DepthwiseConv2d, gains_from_kernel

Model = TypeVar("Model", bound=nn.Module)
_NO_ACTIVATION = nn.Identity()


class ConvBatchNorm(nn.Module):
    """`act(bn(conv(x)))`. A subclass supplies the three."""

    conv: nn.Conv2d
    bn: nn.Module
    act: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        if type(self.bn) is _FusedBatchNorm2d and can_fuse(x, self.bn):
            return fused_batch_norm(x, self.bn, self.act)
        return self.act(self.bn(x))


class _FusedBatchNorm2d(nn.BatchNorm2d):
    def forward(self, x: Tensor) -> Tensor:
        return (
            fused_batch_norm(x, self, _NO_ACTIVATION) if can_fuse(x, self) else super().forward(x)
        )


class _FusedBatchNormAct2d(BatchNormAct2d):
    def forward(self, x: Tensor) -> Tensor:
        if isinstance(self.drop, nn.Identity) and can_fuse(x, self):
            return fused_batch_norm(x, self, self.act)
        return super().forward(x)


_FUSED_NORMS = {nn.BatchNorm2d: _FusedBatchNorm2d, BatchNormAct2d: _FusedBatchNormAct2d}


def use_cpu_kernels(model: Model) -> Model:
    """Let layers use our kernels where those apply. The weights and their names stay."""
    for layer in model.modules():
        if type(layer) is nn.Conv2d and gains_from_kernel(layer):
            layer.__class__ = DepthwiseConv2d
        elif type(layer) in _FUSED_NORMS:
            layer.__class__ = _FUSED_NORMS[type(layer)]
    return model


def fold_batch_norms(model: Model) -> Model:
    """A copy for inference, whose convolutions have taken over the layers behind them."""
    model = copy.deepcopy(model).eval()
    for block in list(model.modules()):
        if isinstance(block, ConvBatchNorm | ConvNormAct):
            _fold(block, "conv", "bn")
        elif isinstance(block, DepthwiseSeparableConv | InvertedResidual):
            for conv_name, norm_name in pairwise(list(block._modules)):
                _fold(block, conv_name, norm_name)
        elif type(block).forward is nn.Sequential.forward and len(list(block.children())) > 1:
            _fold(block, *list(block._modules)[:2])
    for conv in filter(_is_plain, model.modules()):
        conv.__class__, conv.act = _FoldedConv2d, nn.Identity()
    return model


def _is_plain(conv: nn.Module) -> bool:
    known = type(conv) in (nn.Conv2d, DepthwiseConv2d)
    return known and conv.padding_mode == "zeros" and not isinstance(conv.padding, str)


def _fold(block: nn.Module, conv_name: str, norm_name: str) -> None:
    conv, norm = getattr(block, conv_name), getattr(block, norm_name, _NO_ACTIVATION)
    known = _is_plain(conv) and type(norm) in _FUSED_NORMS.values()
    if known and isinstance(norm, nn.BatchNorm2d) and norm.track_running_stats:
        conv = fuse_conv_bn_eval(conv, norm)
        conv.__class__, conv.act = _FoldedConv2d, getattr(norm, "act", nn.Identity())
        if isinstance(block, ConvBatchNorm):
            conv.act, block.act = block.act, nn.Identity()
        setattr(block, conv_name, conv)
        setattr(block, norm_name, nn.Identity())


class _FoldedConv2d(nn.Conv2d):
    """
    `act(conv(x))`, with weights that no longer change. On a CPU it calls oneDNN as `torch.compile`
    does: with the weights reordered only once, and the activation in the same pass.
    """

    act: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        plain = torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or not _HAS_ONEDNN
        if plain or not x.is_cpu or x.dtype != torch.float or torch.compiler.is_exporting():
            return self.act(super().forward(x))
        onednn, settings = torch.ops.mkldnn, (self.padding, self.stride, self.dilation, self.groups)
        if self not in _REORDERED:
            _REORDERED[self] = onednn._reorder_convolution_weight(self.weight, *settings, x.shape)
        act = _ONEDNN_ACTIVATIONS.get(type(self.act), "none")
        x = onednn._convolution_pointwise(x, _REORDERED[self], self.bias, *settings, act, [], "")
        return self.act(x) if act == "none" else x


_HAS_ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in get_cpu_capability()
_ONEDNN_ACTIVATIONS = {nn.SiLU: "swish", nn.ReLU: "relu", nn.Hardswish: "hardswish"}
# Kept outside the layers, since these tensors cannot be copied with them.
_REORDERED: WeakKeyDictionary[nn.Module, Tensor] = WeakKeyDictionary()
