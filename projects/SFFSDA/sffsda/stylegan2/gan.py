import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from .discriminator import Discriminator
from .generator import Generator, Synthesis, to_bytes

_PIXELS_A_BATCH = 512**2


@dataclass(frozen=True)
class Gan:
    """
    A generator as the factory uses it: a latent always gives the same image.

    Attributes:
        original: the generator before any restyling, if this one is restyled.
        margin: the black rows above and below each image, as in LSUN's cars. They are cut off.
        truncation: the psi that suits it.
    """

    generator: Generator
    discriminator: Discriminator | None = None
    original: Generator | None = None
    margin: int = 0
    truncation: float = 0.7

    @property
    def size(self) -> tuple[int, int]:
        """The images' width and height."""
        return self.generator.resolution, self.generator.resolution - 2 * self.margin

    @property
    def twin(self) -> "Gan":
        """Draws each latent's image in the look that it had before restyling."""
        return Gan(self.original or self.generator, margin=self.margin, truncation=self.truncation)

    def truncation_under(self, cfg: CfgNode) -> float:
        return self.truncation if cfg.SFFSDA.TRUNCATION < 0 else cfg.SFFSDA.TRUNCATION

    def to(self, device: str) -> "Gan":
        for network in filter(None, (self.generator, self.discriminator, self.original)):
            network.to(device)
        return self

    def latents(self, count: int, *seed: int) -> Tensor:
        """`[count,z]`. A larger count begins with the same ones."""
        rng = np.random.default_rng(seed)
        return torch.from_numpy(rng.standard_normal((count, self.generator.z_size), np.float32))

    def synthesize(self, z: Tensor, truncation: float) -> Iterator[Synthesis]:
        """In batches that fit in memory. Images are cut; activations are not."""
        generator = self.generator
        for batch in z.split(max(1, _PIXELS_A_BATCH // max(generator.resolution, 128) ** 2)):
            with torch.no_grad():
                ws = generator.latents(batch.to(generator.device), truncation)
                images, activations = generator.synthesize(ws)
            yield Synthesis(self.cut(images), activations)

    def render(self, z: Tensor, truncation: float) -> Iterator[np.ndarray]:
        """Each latent's image, as `[H,W,3]` uint8 RGB."""
        for batch in self.synthesize(z, truncation):
            yield from to_bytes(batch.images).contiguous().numpy()

    def cut(self, images: Tensor) -> Tensor:
        return images[:, :, self.margin : images.shape[2] - self.margin]

    def fingerprint(self) -> str:
        """The SHA-256 of everything that decides which image a latent gives."""
        # Not w_avg: it follows from the rest, and an estimate's last bits depend on the CPU.
        state = {k: v for k, v in self.generator.state_dict().items() if k != "w_avg"}
        return _digest(state, self.generator.clamp, self.margin)

    def identity(self) -> dict[str, str | None]:
        """What a restyling of it depends on."""
        judge = _digest(self.discriminator.state_dict()) if self.discriminator else None
        return {"generator": self.fingerprint(), "discriminator": judge}


def _digest(state: dict[str, Tensor], *settings: object) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for name, tensor in sorted(state.items()):
        digest.update(repr((name, tuple(tensor.shape))).encode())
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()
