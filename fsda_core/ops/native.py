"""Loading the compiled kernels, and choosing between them and the references: `FSDA_OPS`."""

import os
from functools import cache
from importlib.util import find_spec

import torch
from torch.utils.data import get_worker_info

from ..errors import UserError
from ..log import logger

_CPU_LIBRARIES = {"AVX512": "_cpu_avx512", "AVX2": "_cpu_avx2"}
_REMEDY = "See docs/installation.md."


@torch.compiler.assume_constant_result
def is_native(device: torch.device) -> bool:
    """Whether ops on `device` run the compiled kernels."""
    choice = os.environ.get("FSDA_OPS") or "auto"
    if choice not in ("auto", "native", "reference"):
        raise UserError(f"FSDA_OPS={choice} is not one of auto, native and reference.")
    if choice == "reference":
        return False
    if (obstacle := _load(device.type)) is None:
        return True
    if choice == "native":
        raise UserError(f"FSDA_OPS=native, but {obstacle}. {_REMEDY}")
    if get_worker_info() is None:
        _warn_once(obstacle)
    return False


def library_file(device_type: str) -> str | None:
    name = f"_{device_type}"
    if device_type == "cpu":
        name = _CPU_LIBRARIES.get(torch.backends.cpu.get_cpu_capability(), name)
    spec = find_spec(f"{__package__}.{name}")
    return spec and spec.origin


@cache
def _load(device_type: str) -> str | None:
    """What keeps the device's kernels from running, if anything."""
    if device_type == "meta":  # shapes alone, which the ops' fake forms give
        return None
    if (file := library_file(device_type)) is None:
        return f"fsda's kernels for {device_type} are not built"
    try:
        torch.ops.load_library(file)
    except OSError as error:
        return f"fsda's kernels for {device_type} fail to load ({error.__cause__ or error})"
    return None


@cache
def _warn_once(obstacle: str) -> None:
    logger.warning(f"Using the slower reference ops, as {obstacle}. {_REMEDY}")
