"""
Muon (Jordan et al., 2024), with which new layers learn in fewer steps than with AdamW. torch's own
takes only matrices, and reads its rate on the host, which a captured step cannot.
"""

import math
from typing import Any

import torch
from torch import Tensor, optim

# A quintic that, repeated, takes singular values from 0..1 to about 1.
_NEWTON_SCHULZ, _ROUNDS = (3.4445, -4.775, 2.0315), 5
_UPDATE_RMS = 0.6  # at a rate of 1. AdamW's is about 0.2


class Muon(optim.AdamW):
    """AdamW, except for groups with `orthogonal`: their kernels move by orthogonalised momentum."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        # A gradient scaler leaves it to a fused optimiser to skip a step that has overflowed.
        overflowed = getattr(self, "found_inf", None)
        set_aside = {}
        for group in (group for group in self.param_groups if group.get("orthogonal")):
            for kernel in (kernel for kernel in group["params"] if kernel.grad is not None):
                self._move(kernel, kernel.grad, group, overflowed)
                set_aside[kernel], kernel.grad = kernel.grad, None
        super().step()
        for kernel, gradient in set_aside.items():
            kernel.grad = gradient

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        for kernel in param_group["params"] if param_group.get("orthogonal") else ():
            self.state[kernel] = {"step": kernel.new_zeros(()), "mean": torch.zeros_like(kernel)}

    def _move(
        self, kernel: Tensor, gradient: Tensor, group: dict[str, Any], overflowed: Tensor | None
    ) -> None:
        mean, momentum, rate = self.state[kernel]["mean"], group["betas"][0], group["lr"]
        if overflowed is not None:
            gradient, rate = gradient.where(overflowed == 0, mean), rate * (overflowed == 0)
        mean.lerp_(gradient, 1 - momentum)
        direction = orthogonalised(gradient.lerp(mean, momentum).flatten(1))
        length = _UPDATE_RMS * math.sqrt(max(direction.shape))
        kernel.mul_(1 - rate * group["weight_decay"])
        kernel.sub_(direction.view(kernel.shape) * (rate * length))


def orthogonalised(matrix: Tensor) -> Tensor:
    """With the same singular vectors, and singular values of about 1."""
    a, b, c = _NEWTON_SCHULZ
    x = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ROUNDS):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x
