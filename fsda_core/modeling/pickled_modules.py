"""Walking a pickled `nn.Module`, which arrives as inert objects with its attributes and no code."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor


def named_modules(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The module and all below it. Each name ends in a dot, or is empty."""
    yield prefix, module
    for name, child in module._modules.items():
        if child is not None:
            yield from named_modules(child, f"{prefix}{name}.")


def named_tensors(module: Any) -> Iterator[tuple[str, Tensor]]:
    """Its state dict, in float32."""
    for prefix, part in named_modules(module):
        for name, tensor in {**part._parameters, **part._buffers}.items():
            if tensor is not None:
                yield (
                    prefix + name,
                    tensor.detach().float() if tensor.is_floating_point() else tensor,
                )
