"""Cheaper batch norm: fused with its activation in training, and folded away for inference."""

import copy
from typing import TypeVar

from timm.layers import BatchNormAct2d, ConvNormAct
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from ..ops.batch_norm import can_fuse, fused_batch_norm

Model = TypeVar("Model", bound=nn.Module)


class ConvBatchNorm(nn.Module):
    """`act(bn(conv(x)))`. A subclass supplies the three."""

    conv: nn.Conv2d
    bn: nn.Module
    act: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        if type(self.bn) is nn.BatchNorm2d and can_fuse(x, self.bn):
            return fused_batch_norm(x, self.bn, self.act)
        return self.act(self.bn(x))


class _FusedBatchNormAct2d(BatchNormAct2d):
    def forward(self, x: Tensor) -> Tensor:
        if isinstance(self.drop, nn.Identity) and can_fuse(x, self):
            return fused_batch_norm(x, self, self.act)
        return super().forward(x)


def fuse_timm_norms(network: nn.Module) -> None:
    """Give a timm network the fused kernel. Its weights and their names stay as they are."""
    for module in network.modules():
        if type(module) is BatchNormAct2d:
            module.__class__ = _FusedBatchNormAct2d


def fold_batch_norms(model: Model) -> Model:
    """A copy for inference alone, whose convolutions have taken over the batch norms behind them."""
    model = copy.deepcopy(model).eval()
    for block in list(model.modules()):
        if isinstance(block, ConvBatchNorm | ConvNormAct):
            _fold(block, "conv", "bn")
        elif type(block).forward is nn.Sequential.forward and len(list(block.children())) > 1:
            _fold(block, *list(block._modules)[:2])
    return model


def _fold(block: nn.Module, conv_name: str, norm_name: str) -> None:
    conv, norm = getattr(block, conv_name), getattr(block, norm_name, None)
    known = type(conv) is nn.Conv2d and type(norm) in (nn.BatchNorm2d, _FusedBatchNormAct2d)
    if known and norm.track_running_stats:
        setattr(block, conv_name, fuse_conv_bn_eval(conv, norm))
        setattr(block, norm_name, getattr(norm, "act", nn.Identity()))
