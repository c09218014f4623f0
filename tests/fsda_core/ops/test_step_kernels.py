import copy

import pytest
import torch
from torch import nn

from fsda_core.modeling.fusion import use_cpu_kernels
from fsda_core.ops.batch_norm import can_fuse, fused_batch_norm
from fsda_core.ops.depthwise import DepthwiseConv2d


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize("activation", [nn.SiLU(), nn.ReLU(), nn.Identity(), nn.Tanh()])
@pytest.mark.parametrize("shape", [(2, 1, 1, 1), (3, 7, 5, 9), (4, 32, 33, 17), (2, 600, 2, 3)])
@pytest.mark.parametrize(
    ("dtype", "offset", "training"),
    [(torch.float32, 50, True), (torch.float32, 1, False), (torch.bfloat16, 1, True)],
)
def test_fused_batch_norm_matches_torch(device, activation, shape, dtype, offset, training):
    ours = nn.BatchNorm2d(shape[1], eps=0.1, momentum=0.3).train(training)
    for tensor in (*ours.parameters(), ours.running_mean, ours.running_var):
        tensor.detach().uniform_(0.5, 2)
    theirs = copy.deepcopy(ours).double()
    x = (offset + 3 * torch.randn(shape)).to(dtype, memory_format=torch.channels_last)
    exact = x.double().requires_grad_()
    # As the gradient of one half of a concatenation.
    dy = (
        torch.randn(shape[0], *shape[2:], 2 * shape[1]).to(dtype).permute(0, 3, 1, 2).chunk(2, 1)[1]
    )
    assert can_fuse(x, ours)
    y, expected = fused_batch_norm(x.requires_grad_(), ours, activation), activation(theirs(exact))
    y.backward(dy)
    expected.backward(dy.double())

    def results(output, inputs, norm):
        return [output, inputs.grad, norm.weight.grad, norm.bias.grad, *norm.buffers()]

    assert y.dtype == dtype and y.is_contiguous(memory_format=torch.channels_last)
    for a, b in zip(results(y, x, ours), results(expected, exact, theirs), strict=True):
        tolerance = 3e-5 if dtype == torch.float32 else 0.03
        assert (a - b).double().norm() <= tolerance * (b.double().norm() + 0.1)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_fused_batch_norm_rounds_as_torch_does_and_keeps_nans(device):
    norm = nn.BatchNorm2d(40, eps=0).eval()
    norm.weight.data.uniform_(-3, 3)[0] = torch.nan
    x = torch.randn(2, 9, 9, 40).bfloat16().permute(0, 3, 1, 2)
    expected = (x.float() * norm.weight[:, None, None]).bfloat16().relu()
    y = fused_batch_norm(x, norm, nn.ReLU())
    torch.testing.assert_close(y, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(5, 1, 2), (3, 2, 1), (5, 2, 0), (7, 3, 3)]
)
def test_depthwise_gradients_match_torch(device, dtype, size, stride, padding):
    conv = DepthwiseConv2d(37, 37, size, stride, padding, groups=37, bias=False)
    x = torch.randn(3, 37, 26, 7).to(dtype, memory_format=torch.channels_last).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        y = conv(x)
    assert "Depthwise" in y.grad_fn.name()
    exact = nn.functional.conv2d(x.double(), conv.weight.double(), None, stride, padding, groups=37)
    dy = torch.randn(y.shape).to(dtype)
    ours, theirs = (torch.autograd.grad(out, (x, conv.weight), dy) for out in (y, exact))
    torch.testing.assert_close(ours[0], theirs[0], rtol=0, atol=4 * torch.finfo(dtype).eps)
    torch.testing.assert_close(ours[1], theirs[1], rtol=0, atol=1e-4)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_the_kernels_step_aside_under_compile_and_export(device):
    model = nn.Sequential(nn.Conv2d(4, 4, 5, groups=4, bias=False), nn.BatchNorm2d(4))
    model = use_cpu_kernels(model).to(memory_format=torch.channels_last)
    x = torch.randn(2, 4, 9, 9).contiguous(memory_format=torch.channels_last)
    graphs = [torch.export.export(model, (x,)).graph_module]
    compiled = torch.compile(model, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    torch.testing.assert_close(compiled(x), model(x))
    assert "FusedBatchNorm" in model(x).grad_fn.name()
    assert "Depthwise" in model[0](x).grad_fn.name()
    assert len(graphs) == 2
    assert not any(
        "ops.fsda" in graph.code or "autograd_function" in graph.code for graph in graphs
    )
