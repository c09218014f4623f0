import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fsda_core.data import Domain
from fsda_core.modeling import Detector
from fsda_core.modeling.detector import Inputs


class ForgettingGuard(nn.Module):
    """
    Fine-tunes a detector on some of its classes, and keeps the others.

    A set that never shows a class teaches the head that there is no such thing, so the head is
    frozen. The features must then stay what the head knows: on the batch's source images, which
    are the twins, they are held to the source detector's. Without twins they are held on the
    training images themselves.
    """

    def __init__(self, detector: Detector, weight: float, new_classes: Sequence[int]) -> None:
        """The outputs of `new_classes` still learn."""
        super().__init__()
        self.teacher = copy.deepcopy(detector).eval().requires_grad_(False)
        self.detector, self.weight = detector, weight
        for parameter in detector.head_parameters():
            parameter.requires_grad_(False)
        for parameter, rows in detector.class_outputs(new_classes).items() if new_classes else ():
            mask = rows.to(parameter).view(-1, *[1] * (parameter.ndim - 1))
            parameter.requires_grad_(True).register_hook(mask.mul)

    def train(self, mode: bool = True) -> "ForgettingGuard":
        super().train(mode)
        self.teacher.eval()
        return self

    def forward(self, batched_inputs: Inputs) -> dict[str, Tensor]:
        taught = [inputs for inputs in batched_inputs if inputs["domain"] == Domain.TARGET]
        replayed = [
            inputs for inputs in batched_inputs if inputs["domain"] == Domain.SOURCE
        ] or taught
        with torch.no_grad():
            before = self.teacher.head_inputs(self.teacher.extract_features(replayed))
        after = self.detector.head_inputs(self.detector.extract_features(replayed))
        drifts = [
            (now.float() - then).square().mean() / then.float().square().mean().clamp(min=1e-6)
            for now, then in zip(after, before, strict=True)
        ]
        losses = self.detector(taught)
        # SSD's losses are some thirty times YOLO's, so a fixed weight would suit only one of them.
        scale = self.weight * torch.stack(list(losses.values())).sum().detach()
        return losses | {"loss_guard": scale * torch.stack(drifts).mean()}
