from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..config.machine import training_dtype
from ..data.batches import Batch
from ..modeling import Detector
from .ema import MovingAverage
from .initialization import learning_rate_factors
from .scalars import put_later
from .solver import build_optimizer, learning_rate


class TrainingStep:
    """One update of a model and of its detector's average. Nothing in it waits for a GPU."""

    def __init__(self, cfg: CfgNode, model: nn.Module, detector: Detector) -> None:
        self.cfg, self.model, self.device = cfg, model, detector.device
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = build_optimizer(cfg, model, learning_rate_factors(cfg, detector))
        self.average = MovingAverage(detector, cfg.SOLVER.EMA.DECAY, cfg.SOLVER.EMA.RAMP_ITERS)
        self.dtype = training_dtype(cfg)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self._parallel_model = (
            DistributedDataParallel(model) if comm.get_world_size() > 1 else model
        )

    def __call__(self, batch: Batch, step: int) -> None:
        """`step` counts from 0."""
        self.backward(self.forward(batch))
        self.descend(step)
        self.average.update(step + 1)

    def forward(self, batch: Batch) -> Tensor:
        with torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32):
            losses = self._parallel_model(batch)
        total = torch.stack(list(losses.values())).sum()
        put_later({**losses, "total_loss": total})
        return total

    def backward(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def descend(self, step: int) -> None:
        rate = learning_rate(self.cfg, step)
        get_event_storage().put_scalar("lr", rate, smoothing_hint=False)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["lr_factor"]
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.parameters, self.cfg.SOLVER.MAX_GRAD_NORM)
        if not self.scaler.is_enabled():  # which expects an overflow at times, and skips that step
            put_later({"gradient_norm": norm})
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

    def stateful_parts(self) -> dict[str, Any]:
        return {"model": self.model, "optimizer": self.optimizer, "scaler": self.scaler}
