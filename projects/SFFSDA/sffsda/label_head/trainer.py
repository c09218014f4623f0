import math
from collections.abc import Sequence

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, optim

from fsda_core.engine.capture import CapturedStep, tensors_of
from fsda_core.engine.loop import Loop
from fsda_core.engine.step_log import NotFiniteError
from fsda_core.errors import UserError

from ..labelling import LabelSet
from ..stylegan2 import Gan
from ..training_state import Parts, TrainingState, state_of
from .head import LabelHead
from .loss import Targets, build_targets, head_losses

_SAVE_PERIOD = 100  # steps
_MAX_GRADIENT_NORM = 10.0
_OPTIONS: dict[str, dict[str, float]] = {"AdamW": {"capturable": True}, "SGD": {"momentum": 0.9}}


class HeadTrainer:
    """Trains a head on the samples at the indices `members`. `maps` are of all samples."""

    def __init__(
        self, cfg: CfgNode, gan: Gan, labels: LabelSet, maps: Sequence[Tensor], members: Tensor
    ) -> None:
        settings, generator, classes = cfg.SFFSDA.HEAD, gan.generator, labels.classes
        self.settings, self.seed, self.maps, self.members = settings, cfg.SEED, maps, members
        torch.manual_seed(cfg.SEED)
        grid = settings.GRID or min(128, generator.resolution // 2)
        self.head = head = LabelHead(
            classes, generator.channels, settings.WIDTH, grid, generator.resolution, gan.margin
        ).to(generator.device)
        head.standardize([level[members] for level in maps])
        each = [
            build_targets(head.to_cells(x.gt_boxes.tensor), x.gt_classes, len(classes), grid)
            for x in labels.instances()
        ]
        self.targets = [torch.stack(part).to(generator.device) for part in zip(*each, strict=True)]
        options = {"weight_decay": settings.WEIGHT_DECAY, **_OPTIONS[settings.OPTIMIZER]}
        optimizer = getattr(optim, settings.OPTIMIZER)(head.parameters(), fused=True, **options)
        self.optimizer: optim.Optimizer = optimizer
        self._captured = CapturedStep(
            self._update,
            lambda: tensors_of(head, optimizer),
            generator.device,
            "The label head's step",
        )

    def train(self, state: TrainingState, later_heads: int) -> LabelHead:
        """`state` holds each head's progress, by its members. `later_heads` are trained next."""
        heads, name = state.saved.get("heads", {}), str(self.members.tolist())
        parts: Parts = {"head": self.head, "optimizer": self.optimizer}
        start = state.restore(parts, heads[name]) if name in heads else 0

        def save(done: int) -> None:
            state.write({"heads": heads | {name: state_of(parts, done)}})

        steps = self.settings.STEPS
        loop = Loop(self.step, self.seed, save, _SAVE_PERIOD, later_steps=later_heads * steps)
        try:
            loop.run(start, steps)
        except NotFiniteError as error:
            raise UserError(f"The label head's {error}. Lower SFFSDA.HEAD.LR.") from error
        return self.head.eval()

    def step(self, number: int, _: np.random.Generator) -> dict[str, Tensor]:
        batch = self.members[torch.randperm(len(self.members))[: self.settings.BATCH_SIZE]]
        rate = self.settings.LR * (1 + math.cos(math.pi * number / self.settings.STEPS)) / 2
        return self._captured(batch, torch.tensor(rate))

    def _update(self, batch: Tensor, rate: Tensor) -> dict[str, Tensor]:
        settings = self.settings
        self.optimizer.zero_grad()
        prediction = self.head([level[batch] for level in self.maps], settings.DROPOUT)
        losses = head_losses(prediction, Targets(*(part[batch] for part in self.targets)))
        total = losses["loss_heat"] + settings.OFFSET_WEIGHT * losses["loss_offset"]
        (total + settings.SIZE_WEIGHT * losses["loss_size"]).backward()
        norm = torch.nn.utils.clip_grad_norm_(self.head.parameters(), _MAX_GRADIENT_NORM)
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        return losses | {"gradient_norm": norm}
