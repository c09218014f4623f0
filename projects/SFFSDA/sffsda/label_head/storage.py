"""A label head's file, which is bound to its generator and to the truncation of its labels."""

from pathlib import Path

import torch

from fsda_core.checkpoint.detector import require_fit
from fsda_core.checkpoint.unpickler import read_weights_file
from fsda_core.errors import UserError, refusing_damage, require_format
from fsda_core.files import atomic_write

from ..stylegan2 import Gan
from .head import LabelHead

FORMAT_VERSION = 1
HEAD_FILE = "head.pth"
_ARGUMENTS = ("classes", "channels", "width", "grid", "resolution", "margin")


def save_head(head: LabelHead, gan: Gan, truncation: float, path: Path) -> None:
    content = {
        "format_version": FORMAT_VERSION,
        "fingerprint": gan.fingerprint(),
        "truncation": truncation,
        "head": {name: getattr(head, name) for name in _ARGUMENTS},
        "state": {key: tensor.cpu() for key, tensor in head.state_dict().items()},
    }
    with atomic_write(path) as file:
        torch.save(content, file)


def load_head(path: Path, gan: Gan, gan_name: str | Path) -> tuple[LabelHead, float]:
    """The head, on the generator's device, and its truncation."""
    content = read_weights_file(path)
    require_format(content, FORMAT_VERSION, path, "a label head", key="head")
    with refusing_damage(path, "a label head"):
        if content["fingerprint"] != gan.fingerprint():
            raise UserError(
                f"{path} was fitted to another generator than {gan_name}. Use that one, or run "
                "`fsda factory fit` on labels of this one."
            )
        with torch.device("meta"):  # a file must hold the tensors before it may ask for memory
            expected = LabelHead(**content["head"]).state_dict()
        require_fit(content["state"], expected, path, "a label head")
        head = LabelHead(**content["head"])
        head.load_state_dict(content["state"])
        return head.to(gan.generator.device).eval(), float(content["truncation"])
