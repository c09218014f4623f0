from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def at_least_float32(x: Tensor) -> Tensor:
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


def full_precision(x: Tensor) -> AbstractContextManager:
    """A context that keeps a caller's autocast out of distances, which cancel badly in 16 bits."""
    return nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)


def is_readable(x: Tensor) -> bool:
    """Whether Python can look at the values, though on a GPU it would have to wait for them."""
    if torch.compiler.is_compiling() or x.is_meta:
        return False
    return not (x.is_cuda and torch.cuda.is_current_stream_capturing())


def as_points(x: Tensor, name: str, width: int | None = None) -> Tensor:
    if x.ndim != 2 or x.shape[1] == 0 or width not in (None, x.shape[1]):
        raise ValueError(f"{name} must have shape [n, {width or 'd'}], not {list(x.shape)}")
    return at_least_float32(x)


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """`[n,d]`, `[m,d]` -> `[n,m]` by the Gram formula. Centre both on one mean first."""
    norms = x.square().sum(1, keepdim=True) + y.square().sum(1)
    return torch.addmm(norms, x, y.T, alpha=-2).clamp(min=0)
