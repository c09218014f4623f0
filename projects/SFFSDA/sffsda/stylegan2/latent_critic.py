import torch
from torch import Tensor, nn

_RECENT_LATENTS = 2048


class LatentCritic(nn.Module):
    """Tells the w of recent real images from others."""

    recent: Tensor

    def __init__(self, w_size: int) -> None:
        super().__init__()
        self.register_buffer("recent", torch.zeros(_RECENT_LATENTS, w_size))
        hidden = nn.Linear(w_size, 256), nn.LeakyReLU(0.2), nn.Linear(256, 256), nn.LeakyReLU(0.2)
        self.layers = nn.Sequential(*hidden, nn.Linear(256, 1))

    def remember(self, w: Tensor) -> None:
        self.recent.copy_(torch.cat([w.detach(), self.recent])[:_RECENT_LATENTS])

    def recall(self, count: int, remembered: Tensor) -> Tensor:
        known = remembered.clamp(max=_RECENT_LATENTS)
        return self.recent[(known * torch.rand(count, device=known.device)).long()]

    def forward(self, w: Tensor) -> Tensor:
        return self.layers(w)
