import math

from detectron2.config import CfgNode
from torch import nn, optim


def build_optimizer(cfg: CfgNode, model: nn.Module) -> optim.Optimizer:
    solver = cfg.SOLVER
    parameters = list(model.parameters())
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": solver.WEIGHT_DECAY},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    if solver.OPTIMIZER == "SGD":
        return optim.SGD(groups, solver.BASE_LR, solver.MOMENTUM, nesterov=True)
    return optim.AdamW(groups, solver.BASE_LR, betas=(solver.MOMENTUM, 0.999))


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
