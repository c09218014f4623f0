"""Running a training step as one CUDA graph, which spares it Python and its kernels' launches."""

import gc
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.utils._pytree import tree_flatten, tree_map_only

from ..log import logger

Scalars = dict[str, Tensor]

_WARM_UP_CALLS = 2  # in which optimisers make their state, and cuDNN chooses its kernels
# A replay may be this far from an eager step, plus a multiple of the gap between two eager ones.
_TOLERANCE, _NOISE_FACTOR = 0.02, 3


class CapturedStep:
    """
    Calls `function`, with its tensors moved to `device`. Every call is one real step.

    On a GPU the first calls are eager and the function is then captured. The next call, with inputs
    that the capture has not seen, runs both ways from one state. Later ones replay the graph if the
    two agree. If they do not, or capture fails, all run eagerly after a warning. Inputs of other
    shapes, or with other values than tensors changed, start this afresh.

    Args:
        function: takes tensors, also within tuples, lists and dicts, and returns scalar tensors. It
            begins with `zero_grad()`, and its optimisers are `capturable`. It keeps to fixed
            shapes, never reads a value from the device, makes no tensor from Python's data, and
            takes whatever changes between steps as a tensor. It may draw from torch's generator.
        state: gives every tensor that `function` changes, as :func:`tensors_of` does. Others may
            change them between calls, but only in place.
        enabled: False always runs eagerly.
        beside: a step that takes turns with this one. Their graphs then share their memory.
    """

    def __init__(
        self,
        function: Callable[..., Scalars],
        state: Callable[[], Iterable[Tensor]],
        device: torch.device,
        name: str = "The training step",
        enabled: bool = True,
        beside: "CapturedStep | None" = None,
    ) -> None:
        self.function, self.state, self.device, self.name = function, state, device, name
        self.enabled = enabled and device.type == "cuda"
        self._signature: object = None
        self._calls = 0
        self._graph: torch.cuda.CUDAGraph | None = None
        self._stream: torch.cuda.Stream | None = None
        self._group: list[CapturedStep] = beside._group if beside else []
        self._group.append(self)
        if device.type == "cuda":  # which optimisers say in every eager step
            warnings.filterwarnings("ignore", "This instance was constructed with capturable")
        if self.enabled:
            self._stream = self._group[0]._stream or torch.cuda.Stream(device)

    @property
    def replays(self) -> bool:
        """Whether a graph has passed its check, and is in use."""
        return self.enabled and self._calls > _WARM_UP_CALLS

    def __call__(self, *inputs: Any) -> Scalars:
        if not self.enabled:
            return self._run(tree_map_only(Tensor, self._sent, inputs))
        with torch.cuda.device(self.device):
            self._take(inputs)
            self._calls += 1
            if self._calls > _WARM_UP_CALLS + 1:
                return self._replay()
            if self._calls > _WARM_UP_CALLS:
                return self._check()
            scalars = self._eager()
            if self._calls == _WARM_UP_CALLS:
                self._capture()
            return scalars

    def _sent(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=tensor.is_cpu)

    def _take(self, inputs: Any) -> None:
        """A graph reads its inputs from the addresses that they had."""
        leaves, structure = tree_flatten(inputs)
        signature = structure, [(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves]
        if signature != self._signature:
            self._signature, self._calls, self._graph = signature, 0, None
            self._inputs = tree_map_only(Tensor, lambda x: self._sent(x).clone(), inputs)
            self._input_leaves = tree_flatten(self._inputs)[0]
        for fixed, leaf in zip(self._input_leaves, leaves, strict=True):
            if isinstance(leaf, Tensor):
                fixed.copy_(leaf.pin_memory() if leaf.is_cpu else leaf, non_blocking=True)

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """The default stream cannot be captured, and autograd remembers the stream of a pass."""
        assert self._stream is not None
        self._stream.wait_stream(usual := torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            yield
        usual.wait_stream(self._stream)

    def _run(self, inputs: Any) -> Scalars:
        return {name: value.detach() for name, value in self.function(*inputs).items()}

    def _eager(self) -> Scalars:
        with self._aside():
            return self._run(self._inputs)

    def _capture(self) -> None:
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        pool = next((step._graph.pool() for step in self._group if step._graph), None)
        if pool is None:
            gc.collect()  # earlier runs' graphs: freeing one during a capture would spoil it
        unspoilt, self._graph = generator.clone_state(), torch.cuda.CUDAGraph()
        # Other threads, which decode images, may use CUDA meanwhile.
        capture = torch.cuda.graph(self._graph, pool, self._stream, "thread_local")
        try:
            with self._aside(), capture, _refusing_to_wait():
                scalars = self.function(*self._inputs)
                self._names = list(scalars)
                self._values = torch.stack([value.detach().float() for value in scalars.values()])
        except RuntimeError as error:
            generator.graphsafe_set_state(unspoilt)  # a broken capture leaves it unusable
            self._give_up(f"cannot be captured ({str(error).splitlines()[0]})")

    def _replay(self) -> Scalars:
        assert self._graph is not None
        self._graph.replay()
        return dict(zip(self._names, self._values.clone(), strict=True))

    def _check(self) -> Scalars:
        """Ends in the state that an eager step leaves."""
        state = [tensor.detach() for tensor in self.state()]
        before, random_state = [tensor.clone() for tensor in state], torch.cuda.get_rng_state()

        def outcome(step: Callable[[], Scalars]) -> tuple[Scalars, list[Tensor]]:
            for tensor, saved in zip(state, before, strict=True):
                tensor.copy_(saved)
            torch.cuda.set_rng_state(random_state)
            return step(), [
                x.float() - saved.float() for x, saved in zip(state, before, strict=True)
            ]

        replayed = outcome(self._replay)
        try:
            rehearsed, eager = outcome(self._eager), outcome(self._eager)
        except torch.OutOfMemoryError:  # the graph keeps its own
            self._give_up("needs too much memory to be checked when it is captured")
        if not self.enabled:
            return outcome(self._eager)[0]
        noise, gap = (_gap(other, eager) for other in (rehearsed, replayed))
        if not gap <= _TOLERANCE + _NOISE_FACTOR * noise:
            self._give_up(f"gives results {gap:.0%} apart when it is captured")
        return eager[0]

    def _give_up(self, reason: str) -> None:
        self.enabled, self._graph, self._values = False, None, torch.empty(0)
        logger.warning(f"{self.name} {reason}. It runs eagerly, which is slower.")


def tensors_of(*parts: nn.Module | optim.Optimizer | torch.amp.GradScaler) -> list[Tensor]:
    """What a step changes in these: weights, buffers, moments and counters."""
    values: list[Any] = []
    for part in parts:
        if isinstance(part, nn.Module):
            values += [*part.parameters(), *part.buffers()]
        elif isinstance(part, optim.Optimizer):
            values += [value for state in part.state.values() for value in state.values()]
        else:
            values += vars(part).values()
    return [value for value in values if isinstance(value, Tensor)]


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """A wait for the GPU then raises before it spoils the capture."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def _gap(first: tuple[Scalars, list[Tensor]], second: tuple[Scalars, list[Tensor]]) -> float:
    """The worst scalar's relative difference, or the mean one of the tensors that changed."""

    def relative(a: Tensor, b: Tensor) -> Tensor:
        a, b = a.float().nan_to_num(0, 0, 0), b.float().nan_to_num(0, 0, 0)
        return (a - b).norm() / a.norm().maximum(b.norm()).clamp(min=1e-12)

    scalars = torch.stack([relative(first[0][name], value) for name, value in second[0].items()])
    changes = torch.stack(list(map(relative, first[1], second[1])))
    changed = torch.stack([change.any() for change in second[1]]).sum().clamp(min=1)
    return max(scalars.max().item(), (changes.sum() / changed).item())
