"""
CUDA graphs on the CPU, as far as their logic goes. A capture records ops without effect, and a
replay repeats them on the same memory with the same numbers. Streams do nothing.
"""

from contextlib import contextmanager, nullcontext
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fsda_core.engine.capture import CapturedStep


def _tensors(values):
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, op, _, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op.name() in ("aten::_local_scalar_dense", "aten::nonzero", "aten::lift_fresh"):
            raise RuntimeError(f"{op} waits for the device")
        given = dict(zip((x.name for x in op._schema.arguments), args, strict=False)) | kwargs
        for argument in op._schema.arguments:
            # Batch norm's schema does not say that it writes its statistics.
            if argument.is_write or argument.name.startswith("running_"):
                changed = _tensors(given.get(argument.name))
                self.overwritten += [(x.data, x.detach().clone()) for x in changed]
        result = op(*args, **kwargs)
        if op.namespace != "profiler" and not op.is_view and torch.Tag.inplace_view not in op.tags:
            self.calls.append((op, args, kwargs, [x.data for x in _tensors(result)]))
        return result

    @torch.no_grad()
    def replay(self):
        for op, args, kwargs, results in self.calls:
            for result, new in zip(results, _tensors(op(*args, **kwargs)), strict=True):
                if new.data_ptr() != result.data_ptr():
                    result.copy_(new)

    def pool(self):
        return None


@contextmanager
def capture(graph, *_):
    random_state = torch.get_rng_state()
    try:
        with graph:
            yield
    finally:
        torch.set_rng_state(random_state)
        for tensor, before in reversed(graph.overwritten):
            tensor.copy_(before)


def emulate_graphs(monkeypatch):
    """Every `CapturedStep` then acts as on a GPU, and so does code that asks `is_cpu`."""
    construct = CapturedStep.__init__

    def enabled_anyway(self, *arguments, enabled=True, **options):
        construct(self, *arguments, enabled=enabled, **options)
        self.enabled, self._stream = enabled, mock.Mock()

    monkeypatch.setattr(CapturedStep, "__init__", enabled_anyway)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    for name, value in {
        "CUDAGraph": Graph,
        "graph": capture,
        "device": nullcontext,
        "stream": nullcontext,
        "current_stream": mock.Mock(),
        "current_device": lambda: 0,
        "default_generators": [mock.Mock()],
        "get_rng_state": torch.get_rng_state,
        "set_rng_state": torch.set_rng_state,
        "get_sync_debug_mode": mock.Mock(),
        "set_sync_debug_mode": mock.Mock(),
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
