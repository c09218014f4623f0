"""Loading the compiled kernels, and choosing between them and the references: `FSDA_OPS`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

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
    _warn_once(obstacle)
    return False


def suits_step_kernels(x: Tensor) -> bool:
    """Whether a layer with this `[N,C,H,W]` input can use the kernels that only the CPU has."""
    return (
        # A tracer or compiler must see torch's own operators.
        not (torch.compiler.is_compiling() or torch.jit.is_tracing())
        and x.is_cpu
        and x.dtype in (torch.float32, torch.bfloat16)
        and x.is_contiguous(memory_format=torch.channels_last)
        and is_native(x.device)
    )


@contextmanager
def using(choice: str) -> Iterator[None]:
    """As if `FSDA_OPS` were `choice`."""
    before, os.environ["FSDA_OPS"] = os.environ.get("FSDA_OPS", ""), choice
    try:
        yield
    finally:
        os.environ["FSDA_OPS"] = before


def library_file(device_type: str) -> str | None:
    name = f"_{device_type}"
    if device_type == "cpu":
        name = _CPU_LIBRARIES.get(torch.backends.cpu.get_cpu_capability(), name)
    spec = find_spec(f"{__package__}.{name}")
    return spec.origin if spec else None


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
