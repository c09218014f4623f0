"""The published weights, under timm's names."""

import re
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor

from ...errors import UserError

DETAIL_NETWORK = "resnet18.a1_in1k"
DEFAULT_START = "dinov2-small"
_WIDTHS = {DEFAULT_START: 384, "dinov2-base": 768}
_DEPTH = 12

# The settings that each of these names stands for, as a start.
STARTS: dict[str, dict[str, Any]] = {
    name: {
        "MODEL.META_ARCHITECTURE": "DINOv2Detector",
        "MODEL.BACKBONE.NAME": "build_dinov2_backbone",
        **({} if name == DEFAULT_START else {"MODEL.DINOV2.WIDTH": width}),
    }
    for name, width in _WIDTHS.items()
}

_NAMES = {
    r"embeddings\.patch_embeddings\.projection": "patches",
    r"embeddings\.position_embeddings": "positions",
    r"embeddings\.cls_token": "class_token",
    r"encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}
_UNUSED = ("embeddings.mask_token", "layernorm.")


def published_weights(width: int, depth: int) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The transformer's and the detail network's: fetched, or from Hugging Face's cache."""
    names = [name for name, own in _WIDTHS.items() if (own, _DEPTH) == (width, depth)]
    if not names:
        raise UserError(
            f"No DINOv2 is published with {depth} blocks of width {width}. Pass --weights "
            f"{' or '.join(_WIDTHS)}, or MODEL.TIMM.PRETRAINED False."
        )
    repositories = f"facebook/{names[0]}", f"timm/{DETAIL_NETWORK}"
    try:
        transformer, detail = (
            load_file(hf_hub_download(name, "model.safetensors")) for name in repositories
        )
    except Exception as error:  # the hub passes on whatever its HTTP client raises
        commands = "".join(f"\n  hf download {name} model.safetensors" for name in repositories)
        raise UserError(
            f"Cannot fetch DINOv2's weights, and they are not in Hugging Face's cache: {error}\n"
            f"Run these where there is a network, and bring ~/.cache/huggingface here:{commands}\n"
            "Or do without DINOv2: start with --weights FILE or --weights scratch and, for "
            "unlabelled images, pass --teacher none."
        ) from error
    return _under_timms_names(transformer), detail


def _under_timms_names(published: dict[str, Tensor]) -> dict[str, Tensor]:
    state = {}
    for name, tensor in published.items():
        if ".attention.query." in name:
            parts = (published[name.replace("query", part)] for part in ("query", "key", "value"))
            state[name.replace("attention.attention.query", "attn.qkv")] = torch.cat(list(parts))
        elif ".attention.attention." not in name and not name.startswith(_UNUSED):
            state[name] = tensor
    for pattern, ours in _NAMES.items():
        state = {re.sub(pattern, ours, name): tensor for name, tensor in state.items()}
    return state
