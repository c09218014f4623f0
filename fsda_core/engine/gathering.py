"""Sharing tensors between the processes of a run."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from detectron2.utils import comm
from torch import Tensor, distributed, nn
from torch.nn import functional as F


class Gathered(NamedTuple):
    rows: Tensor
    labels: list[Tensor]
    own: slice  # this process's rows


def gather_rows(rows: Tensor, labels: Sequence[Tensor]) -> Gathered:
    """
    The `[K,C]` rows of all processes, which may have none, with their `[K]` labels on the CPU.

    A loss that every process computes from the result gives each the gradient of its own rows,
    scaled so that the processes' average is the whole gradient.
    """
    if (processes := comm.get_world_size()) == 1:
        return Gathered(rows, list(labels), slice(None))
    all_labels, rank = comm.all_gather(list(labels)), comm.get_rank()
    counts = [len(first) for first, *_ in all_labels]
    padded = F.pad(rows.detach(), (0, 0, 0, max(1, *counts) - len(rows)))
    distributed.all_gather(parts := [torch.empty_like(padded) for _ in counts], padded)
    parts = [part[:count] for part, count in zip(parts, counts, strict=True)]
    parts[rank] = rows.clone()
    if parts[rank].requires_grad:
        parts[rank].register_hook(lambda gradient: processes * gradient)
    joined = [torch.cat(column) for column in zip(*all_labels, strict=True)]
    return Gathered(torch.cat(parts), joined, slice(sum(counts[:rank]), sum(counts[: rank + 1])))


def copy_buffers_from_first(*models: nn.Module) -> None:
    """Parameters are the same everywhere, but batch norm's statistics follow each one's images."""
    if comm.get_world_size() > 1:
        for buffer in (buffer for model in models for buffer in model.buffers()):
            distributed.broadcast(buffer, src=0)
