import copy
import math
from typing import Generic, TypeVar

import torch
from torch import nn

Model = TypeVar("Model", bound=nn.Module)


class MovingAverage(Generic[Model]):
    """An exponential moving average of a model's floating-point parameters and buffers."""

    def __init__(self, model: Model, decay: float, ramp_steps: int) -> None:
        self.model = copy.deepcopy(model).eval().requires_grad_(False)
        self.decay = decay
        self.ramp_steps = ramp_steps
        # The model must change these in place, as optimisers, batch norm and load_state_dict do.
        states = (m.state_dict(keep_vars=True).values() for m in (self.model, model))
        pairs = list(zip(*states, strict=True))
        self._averages = [average for average, _ in pairs if average.is_floating_point()]
        self._currents = [current for _, current in pairs if current.is_floating_point()]
        self._counters = [pair for pair in pairs if not pair[0].is_floating_point()]

    @torch.no_grad()
    def update(self, step: int) -> None:
        """`step` counts from 1. The decay starts near zero, so the first weights soon fade."""
        decay = self.decay * (1 - math.exp(-step / self.ramp_steps))
        torch._foreach_lerp_(self._averages, self._currents, 1 - decay)
        if self._counters:
            copies, counters = zip(*self._counters, strict=True)
            torch._foreach_copy_(copies, counters)
