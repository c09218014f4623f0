import math
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import nn, optim

from .muon import Muon


def build_optimizer(
    cfg: CfgNode, model: nn.Module, factors: Mapping[Any, float]
) -> optim.Optimizer:
    """Each group's `lr_factor` is its multiple of :func:`learning_rate`."""
    solver = cfg.SOLVER
    # Muon is for new layers that a norm follows. Pretrained and last ones stay with AdamW.
    convs = (x for x in model.modules() if isinstance(x, nn.Conv2d) and solver.OPTIMIZER == "Muon")
    hidden = {x.weight for x in convs if x.bias is None and factors.get(x.weight, 1.0) >= 1}
    by_setting = defaultdict(list)
    for parameter in filter(lambda p: p.requires_grad, model.parameters()):
        factor = factors.get(parameter, 1.0)
        decay = solver.WEIGHT_DECAY if parameter.ndim > 1 else 0.0
        by_setting[factor, decay, parameter in hidden].append(parameter)
    groups = [
        {"params": parameters, "lr_factor": factor, "weight_decay": decay, "orthogonal": orthogonal}
        for (factor, decay, orthogonal), parameters in by_setting.items()
    ]
    device = next(model.parameters()).device.type
    fused = device in ("cpu", "cuda")
    if solver.OPTIMIZER != "SGD":
        kind, betas = Muon if hidden else optim.AdamW, (solver.MOMENTUM, 0.999)
        return kind(groups, solver.BASE_LR, betas, fused=fused, capturable=device == "cuda")
    optimizer = optim.SGD(groups, solver.BASE_LR, solver.MOMENTUM, nesterov=True, fused=fused)
    # The fused SGD would leave its own uninitialised if a gradient scaler skipped the first step.
    for parameter in chain(*by_setting.values()):
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def learning_rate(cfg: CfgNode, step: int) -> float:
    """
    A linear warm-up on top of a cosine decay. Detectron2's scheduler would let the warm-up swallow
    a short run, and has state to save; this is a function of the step.
    """
    solver = cfg.SOLVER
    warmup_steps = min(solver.WARMUP_ITERS, solver.MAX_ITER // 4)
    warmup = min(1.0, (step + 1) / (warmup_steps + 1))
    cosine = (1 + math.cos(math.pi * step / solver.MAX_ITER)) / 2
    return (
        solver.BASE_LR * warmup * (solver.FINAL_LR_FACTOR + (1 - solver.FINAL_LR_FACTOR) * cosine)
    )
