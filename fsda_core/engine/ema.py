import copy
import math
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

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

    def share(self, step: int) -> float:
        """The new weights', after so many steps. It starts near one, so the first soon fade."""
        return 1 - self.decay * (1 - math.exp(-step / self.ramp_steps))

    @torch.no_grad()
    def update(self, share: Tensor) -> None:
        if share.is_cpu:
            torch._foreach_lerp_(self._averages, self._currents, share.item())
        else:  # that takes no tensor as its one weight, and a graph would keep a number
            changes = torch._foreach_sub(self._currents, self._averages)
            torch._foreach_mul_(changes, share)
            torch._foreach_add_(self._averages, changes)
        if self._counters:
            copies, counters = zip(*self._counters, strict=True)
            torch._foreach_copy_(copies, counters)
