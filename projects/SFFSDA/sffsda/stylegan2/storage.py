"""Our generator format, described in docs/generators.md."""

from pathlib import Path
from typing import Any

import torch
from detectron2.utils.file_io import PathManager
from torch import nn

from fsda_core import model_zoo
from fsda_core.checkpoint.detector import require_fit
from fsda_core.checkpoint.unpickler import read_weights_file
from fsda_core.errors import refusing_damage, require_format
from fsda_core.files import atomic_write

from .discriminator import Discriminator
from .gan import Gan
from .generator import Generator
from .importer import import_stylegan2

FORMAT_VERSION = 1

# Each network's class, and the attributes that its constructor takes.
_NETWORKS: dict[str, tuple[type[nn.Module], tuple[str, ...]]] = {
    "generator": (Generator, ("mapping_sizes", "channels", "clamp")),
    "discriminator": (Discriminator, ("channels", "clamp", "group_size")),
    "original": (Generator, ("mapping_sizes", "channels", "clamp")),
}
_BLACK = -0.9


def load_gan(name: str | Path) -> Gan:
    """One of our generator files, a public StyleGAN2 or a model-zoo name, on the CPU."""
    path = Path(PathManager.get_local_path(model_zoo.resolve(name))).expanduser()
    content = read_weights_file(path)
    ours = isinstance(content, dict) and "format_version" in content
    if ours:
        require_format(content, FORMAT_VERSION, path, "a generator", key="generator")
    with refusing_damage(path, "a StyleGAN2 checkpoint"):
        content = content if ours else import_stylegan2(content, path)
        networks = {
            role: _build(role, content[role], path) for role in _NETWORKS if role in content
        }
        generator = networks["generator"]
        if not generator.w_avg.any():
            generator.estimate_w_avg()
        if not ours:
            return Gan(**networks, margin=_black_rows(generator))
        return Gan(
            **networks, margin=int(content["margin"]), truncation=float(content["truncation"])
        )


def save_gan(gan: Gan, path: Path) -> None:
    content: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "margin": gan.margin,
        "truncation": gan.truncation,
    }
    for role, (_, attributes) in _NETWORKS.items():
        if (network := getattr(gan, role)) is not None:
            content[role] = {name: getattr(network, name) for name in attributes} | {
                "state": {key: t.cpu() for key, t in network.state_dict().items()}
            }
    with atomic_write(path) as file:
        torch.save(content, file)


def _build(role: str, stored: dict[str, Any], path: Path) -> Any:
    kind, attributes = _NETWORKS[role]
    with torch.device("meta"):  # a file must hold the tensors before it may ask for their memory
        network = kind(*(stored[name] for name in attributes))
    require_fit(stored["state"], network.state_dict(), path, f"a StyleGAN2 {role}")
    state = {key: tensor.detach().float().contiguous() for key, tensor in stored["state"].items()}
    network.load_state_dict(state, assign=True)
    return network.requires_grad_(False)


def _black_rows(generator: Generator) -> int:
    """The height of the bars in a generator of 4:3 images padded to a square, else 0."""
    gan, bar = Gan(generator), generator.resolution // 8
    images = torch.cat([batch.images for batch in gan.synthesize(gan.latents(4, 0), 0.7)])
    lit = images.amax(1).mean((0, 2)) > _BLACK
    # A bar's edge is soft.
    barred = bar > 1 and not (lit[: bar - 1].any() or lit[1 - bar :].any())
    return bar if barred and lit[bar + 1] and lit[-bar - 2] else 0
