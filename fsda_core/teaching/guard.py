import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..data.targets import Batch
from ..modeling import Detector


class ForgettingGuard(nn.Module):
    """
    Fine-tunes a detector on some of its classes, and keeps the others.

    A set that never shows a class teaches the head that there is no such thing, so the head is
    frozen. The features must then stay what the head knows: on the batch's source images, which
    are replayed, they are held to the source detector's. Without those they are held on the
    training images themselves.
    """

    def __init__(
        self, detector: Detector, weight: float, new_classes: Sequence[int], replayed: int
    ) -> None:
        """The outputs of `new_classes` still learn. A batch has `replayed` source images first."""
        super().__init__()
        self.teacher = copy.deepcopy(detector).eval().requires_grad_(False)
        self.detector, self.weight, self.replayed = detector, weight, replayed
        for parameter in detector.head_parameters():
            parameter.requires_grad_(False)
        for parameter, classes in detector.class_rows().items() if new_classes else ():
            rows = torch.isin(classes, torch.tensor(new_classes))
            mask = rows.to(parameter).view(-1, *[1] * (parameter.ndim - 1))
            parameter.requires_grad_(True).register_hook(mask.mul)

    def train(self, mode: bool = True) -> "ForgettingGuard":
        super().train(mode)
        self.teacher.eval()
        return self

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        taught, replayed = slice(self.replayed, None), slice(self.replayed or None)
        features = self.detector.features(batch.images)
        with torch.no_grad():
            before = self.teacher.head_inputs(self.teacher.features(batch.images[replayed]))
        after = self.detector.head_inputs({name: x[replayed] for name, x in features.items()})
        drifts = [
            (now.float() - then).square().mean() / then.float().square().mean().clamp(min=1e-6)
            for now, then in zip(after, before, strict=True)
        ]
        losses = self.detector.losses(
            {name: x[taught] for name, x in features.items()}, batch.targets.rows(taught)
        )
        # SSD's losses are some thirty times YOLO's, so a fixed weight would suit only one of them.
        scale = self.weight * torch.stack(list(losses.values())).sum().detach()
        return losses | {"loss_guard": scale * torch.stack(drifts).mean()}
