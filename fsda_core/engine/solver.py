import math
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain

import torch
from detectron2.config import CfgNode
from torch import nn, optim


def build_optimizer(
    cfg: CfgNode, model: nn.Module, factors: Mapping[nn.Parameter, float]
) -> optim.Optimizer:
    """Each group's `lr_factor` is its multiple of :func:`learning_rate`."""
    solver = cfg.SOLVER
    by_setting = defaultdict(list)
    for parameter in filter(lambda p: p.requires_grad, model.parameters()):
        factor = factors.get(parameter, 1.0)
        by_setting[factor, solver.WEIGHT_DECAY if parameter.ndim > 1 else 0.0].append(parameter)
    groups = [
        {"params": parameters, "lr_factor": factor, "weight_decay": decay}
        for (factor, decay), parameters in by_setting.items()
    ]
    device = next(model.parameters()).device.type
    fused = device in ("cpu", "cuda")
    if solver.OPTIMIZER != "SGD":
        betas = solver.MOMENTUM, 0.999
        return optim.AdamW(groups, solver.BASE_LR, betas, fused=fused, capturable=device == "cuda")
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
