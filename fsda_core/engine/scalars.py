"""A step's losses are read later, and together: reading one makes the CPU wait for the GPU."""

import math
from weakref import WeakKeyDictionary

import torch
from detectron2.utils.events import EventStorage, get_event_storage
from torch import Tensor

READ_PERIOD = 20  # steps, as for Detectron2's writers
_unread: WeakKeyDictionary[EventStorage, list[tuple[int, str, Tensor]]] = WeakKeyDictionary()


class NotFiniteError(ArithmeticError):
    def __init__(self, name: str, step: int) -> None:
        """`step` counts from 0."""
        super().__init__(f"{name} is not finite at step {step + 1}")
        self.step = step


def put_later(scalars: dict[str, Tensor]) -> None:
    """`put_scalars` of the open storage, for tensors. :func:`read_scalars` completes it."""
    storage = get_event_storage()
    entries = ((storage.iter, name, value.detach().float()) for name, value in scalars.items())
    _unread.setdefault(storage, []).extend(entries)


def read_scalars() -> None:
    """Store all that :func:`put_later` holds, each under its own step. All must be finite."""
    storage = get_event_storage()
    if not (entries := _unread.pop(storage, None)):
        return
    now, values = storage.iter, torch.stack([value for _, _, value in entries]).tolist()
    for (step, name, _), value in zip(entries, values, strict=True):
        if not math.isfinite(value):
            raise NotFiniteError(name, step)
        storage.iter = step
        storage.put_scalar(name, value)
        storage.iter = now
