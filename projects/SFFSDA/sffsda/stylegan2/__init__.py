"""StyleGAN2 (Karras et al., CVPR 2020): the networks, their files, and adversarial training."""

from .discriminator import Discriminator
from .gan import Gan
from .generator import Generator
from .storage import load_gan, save_gan

__all__ = ["Discriminator", "Gan", "Generator", "load_gan", "save_gan"]
