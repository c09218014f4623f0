"""The ops, forward and backward, as part of a step that is captured or compiled."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fsda_core.ops import fit_gmm, kmeans, mmd, roi_avg_pool


def inputs(seed, device, rows=48):
    """A map, padded boxes, and two masks that select a different number of them for each seed."""
    torch.manual_seed(seed)
    corners = 40 * torch.rand(rows, 2)
    boxes = torch.cat([corners, corners + 30 * torch.rand(rows, 2)], 1)
    real, is_target = torch.rand(rows) < seed / 4, torch.rand(rows) < 0.5
    rois = torch.cat([torch.randint(2, (rows, 1)), boxes * real[:, None]], 1)
    tensors = torch.randn(2, 8, 8, 8), rois, real & ~is_target, real & is_target
    features, *others = (tensor.to(device) for tensor in tensors)
    return features.requires_grad_(), *others


def forward(features, rois, source, target, iterations=2):
    x = roi_avg_pool(features, rois, 1 / 8, check=False)
    mixture = fit_gmm(x, 2, x[:2], max_iter=iterations, variance_floor=0.1, mask=target)
    distance = mmd(x, x, None, source, target) + mmd(x, x.detach(), [1, 2.0], source, target)
    distance = distance + mmd(x, x) + mmd(x[:9], x[9:])
    return distance, mixture.log_prob(x.detach()), *kmeans(x, 2, None, iterations, mask=target)


def step(*tensors, forward=forward):
    distance, *others = forward(*tensors)
    return distance.detach(), *others, *torch.autograd.grad(distance, tensors[0])


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.ops.append(str(op))
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("choice", ["native", "reference"])
def test_they_read_no_value(monkeypatch, choice):
    monkeypatch.setenv("FSDA_OPS", choice)
    features, rois, _, target = tensors = inputs(2, "meta")
    assert step(*tensors)[-1].shape == features.shape
    x = roi_avg_pool(features, rois, 1)
    assert fit_gmm(x, 2, None, "full", 1, mask=target).log_prob(x).shape == (len(rois),)


@pytest.mark.kernels_only
def test_the_same_ops_run_on_any_data_and_none_copies_from_python(device):
    records = []
    for tensors in (inputs(0, device), inputs(1, device), inputs(4, device, rows=200)):
        with Recorder() as recorder:
            step(*tensors)
        records.append(recorder.ops)
    assert records[0] == records[1] == records[2]
    assert not [op for op in records[0] if "lift_fresh" in op or "local_scalar" in op]


def test_they_compile_once_into_one_graph(device):
    torch.compiler.reset()
    compiled = torch.compile(forward, fullgraph=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for seed in (3, 0):
            tensors = inputs(seed, device)
            torch.testing.assert_close(step(*tensors, forward=compiled), step(*tensors))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("choice", ["native", "reference"])
def test_a_cuda_graph_replays_them_on_new_data(monkeypatch, choice):
    def whole(features, rois, source, target):
        x = roi_avg_pool(features, rois, 1 / 8, check=torch.cuda.is_current_stream_capturing())
        mixture = fit_gmm(x, 2, variance_floor=0.1, mask=target)
        return *forward(features, rois, source, target, 100), mixture.log_prob(x.detach())

    monkeypatch.setenv("FSDA_OPS", choice)
    graph, stream, static = torch.cuda.CUDAGraph(), torch.cuda.Stream(), inputs(1, "cuda", 2000)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step(*static, forward=whole)
    with torch.cuda.graph(graph, stream=stream):
        results = step(*static, forward=whole)
    for seed in (2, 0, 4):
        tensors = inputs(seed, "cuda", 2000)
        for old, new in zip(static, tensors, strict=True):
            old.detach().copy_(new.detach())
        graph.replay()
        torch.testing.assert_close(results, step(*tensors, forward=whole))
