import os

import torch
from torch import Tensor

from ..errors import UserError


def check_implementation() -> None:
    """Honour `FSDA_OPS`: asking for native kernels must never give the references in silence."""
    choice = os.environ.get("FSDA_OPS") or "auto"
    if choice == "native":
        raise UserError("FSDA_OPS=native, but this fsda has no native kernels. Unset FSDA_OPS.")
    if choice not in ("auto", "reference"):
        raise UserError(f"FSDA_OPS={choice} is not one of auto, native and reference.")


def at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def full_precision(x: Tensor) -> torch.autocast:
    """A context that keeps a caller's autocast out of distances, which cancel badly in 16 bits."""
    return torch.autocast(x.device.type, enabled=False)


def as_points(x: Tensor, name: str, width: int | None = None) -> Tensor:
    if x.ndim != 2 or width not in (None, x.shape[1]):
        raise ValueError(f"{name} must have shape [n, {width or 'd'}], not {list(x.shape)}")
    return at_least_float32(x)


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """`[n,d]`, `[m,d]` -> `[n,m]` by the Gram formula. Centre both on one mean first."""
    norms = x.square().sum(1, keepdim=True) + y.square().sum(1)
    return torch.addmm(norms, x, y.T, alpha=-2).clamp(min=0)
