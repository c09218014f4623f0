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

    @torch.no_grad()
    def update(self, model: Model, step: int) -> None:
        """`step` counts from 1. The decay starts near zero, so the first weights soon fade."""
        decay = self.decay * (1 - math.exp(-step / self.ramp_steps))
        averages, currents = self.model.state_dict().values(), model.state_dict().values()
        for average, current in zip(averages, currents, strict=True):
            if average.is_floating_point():
                average.lerp_(current, 1 - decay)
            else:
                average.copy_(current)
