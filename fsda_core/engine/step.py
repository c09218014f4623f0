from collections.abc import Mapping
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..config.machine import training_dtype
from ..data.batches import Plan
from ..data.pool import ImagePool
from ..modeling import Detector
from .capture import CapturedStep, tensors_of
from .ema import MovingAverage
from .gathering import group_for
from .solver import build_optimizer, learning_rate


class TrainingStep:
    """
    From a batch's plan to new weights: painting, the losses, the update and the average.

    Args:
        model: takes a :class:`Batch`, and returns scalars. Those named "loss..." are summed.
        detector: the part of it that is averaged and saved.
    """

    def __init__(self, cfg: CfgNode, model: nn.Module, detector: Detector) -> None:
        self.cfg, self.model, self.detector = cfg, model, detector
        self.device, self.dtype = detector.device, training_dtype(cfg)
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = build_optimizer(cfg, model, detector.rate_factors(cfg))
        self.average = MovingAverage(detector, cfg.SOLVER.EMA.DECAY, cfg.SOLVER.EMA.RAMP_ITERS)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self._rate = detector.recipe(cfg).rate if cfg.SOLVER.SCALE_LR_BY_DETECTOR else 1.0
        self._factors = torch.tensor([group["lr_factor"] for group in self.optimizer.param_groups])
        alone = comm.get_world_size() == 1
        self._parallel_model = (
            model if alone else DistributedDataParallel(model, process_group=group_for(self.device))
        )
        self.captured = CapturedStep(
            self._update,
            lambda: tensors_of(model, self.optimizer, self.scaler, self.average.model),
            self.device,
            enabled=cfg.SOLVER.CAPTURE and detector.CAPTURES and alone,
        )

    def __call__(self, plan: Plan, pool: ImagePool) -> dict[str, Tensor | float]:
        rate = self._rate * learning_rate(self.cfg, step := int(plan.step))
        share = torch.tensor(self.average.share(step + 1))
        # A pool that has grown lies elsewhere, which makes this a new step to capture.
        scalars = self.captured(plan, rate * self._factors, share, pool, len(pool.pixels))
        return {**scalars, "lr": rate}

    def losses(self, plan: Plan, pixels: Tensor) -> dict[str, Tensor]:
        """With their sum as `total_loss`."""
        batch = plan.painted(pixels)
        with torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32):
            scalars = self._parallel_model(batch)
        losses = [value for name, value in scalars.items() if name.startswith("loss")]
        return scalars | {"total_loss": torch.stack(losses).sum()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # A method with nothing of its own to learn may or may not have wrapped the detector.
        wrapped = state["model"].keys() != self.detector.state_dict().keys()
        (self.model if wrapped else self.detector).load_state_dict(state["model"])
        # The groups' options belong to this device, which need not be the one that saved them.
        groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict({**state["optimizer"], "param_groups": groups})
        if state["scaler"]:  # one that was not in use saved nothing
            self.scaler.load_state_dict(state["scaler"])

    def _update(
        self, plan: Plan, rates: Tensor, share: Tensor, pool: ImagePool, _: int
    ) -> dict[str, Tensor]:
        self.optimizer.zero_grad()
        scalars = self.losses(plan, pool.pixels)
        self.scaler.scale(scalars["total_loss"]).backward()
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.parameters, self.cfg.SOLVER.MAX_GRAD_NORM)
        if not self.scaler.is_enabled():  # which expects an overflow at times, and skips that step
            scalars["gradient_norm"] = norm
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.average.update(share)
        return scalars
