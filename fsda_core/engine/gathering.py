"""Sharing tensors between the processes of a run."""

from functools import cache

import torch
from detectron2.utils import comm
from torch import Tensor, distributed, nn


@cache
def _gpu_group() -> distributed.ProcessGroup:
    return distributed.new_group(backend="nccl")


def group_for(device: torch.device) -> distributed.ProcessGroup | None:
    """The group that carries tensors of `device`. All processes ask at the same point."""
    return _gpu_group() if device.type == "cuda" else None


def abort_gpu_group() -> None:
    if _gpu_group.cache_info().currsize:
        _gpu_group().abort()


def gather_rows(rows: Tensor) -> Tensor:
    """
    The rows of all processes, which have equally many.

    A loss that every process computes from the result gives each the gradient of its own rows,
    scaled so that the processes' average is the whole gradient.
    """
    if (processes := comm.get_world_size()) == 1:
        return rows
    parts = [torch.empty_like(rows) for _ in range(processes)]
    distributed.all_gather(parts, rows.detach().contiguous(), group_for(rows.device))
    parts[comm.get_rank()] = own = rows.clone()
    if own.requires_grad:
        own.register_hook(lambda gradient: processes * gradient)
    return torch.cat(parts)


def own_rows(gathered: Tensor) -> Tensor:
    return gathered.chunk(comm.get_world_size())[comm.get_rank()]


def copy_buffers_from_first(*models: nn.Module) -> None:
    """Parameters are the same everywhere, but batch norm's statistics follow each one's images."""
    if comm.get_world_size() > 1:
        for buffer in (buffer for model in models for buffer in model.buffers()):
            distributed.broadcast(buffer, src=0, group=group_for(buffer.device))
