import pytest
import timm
import torch

from fsda_core.modeling import build_detector
from fsda_core.modeling.fusion import fold_batch_norms, use_cpu_kernels
from fsda_core.ops.native import using
from tests.helpers import features_of, instances, tiny_config, tiny_ssd_config

CLASSES = ("MODEL.CLASSES", ["a", "b"])
CONFIGS = {
    "yolo": lambda: tiny_config("source-only", *CLASSES),
    "yolo v3 layout": lambda: tiny_config("source-only", *CLASSES, "MODEL.YOLO.LAYOUT", "v3"),
    "ssd": lambda: tiny_ssd_config(*CLASSES),
}


@pytest.fixture(params=CONFIGS)
def detector(request):
    torch.manual_seed(0)
    return build_detector(CONFIGS[request.param]())


@pytest.fixture
def batch():
    labels = instances([[8, 8, 40, 56]])
    return [{"image": 255 * torch.rand(3, 64, 64), "instances": labels} for _ in range(8)]


def test_a_training_pass_with_the_kernels_is_the_plain_one(detector, batch):
    results = []
    for choice in ("auto", "reference"):
        with using(choice):
            loss = sum(detector(batch).values())
            gradients = torch.autograd.grad(loss, list(detector.parameters()), allow_unused=True)
        results.append(torch.cat([loss[None], *(g.flatten() for g in gradients if g is not None)]))
    assert results[0][0].item() == pytest.approx(results[1][0].item(), rel=1e-4)
    assert torch.cosine_similarity(*results, dim=0) > 0.999


def test_folding_removes_batch_norms_and_keeps_the_features(detector, batch):
    def norms(model):
        return [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]

    for norm in norms(detector):
        norm.momentum = 0.8
    detector(batch)
    folded = fold_batch_norms(detector)
    assert len(norms(folded)) < len(norms(detector)) / 6
    with using("reference"):
        expected = detector.eval().head_inputs(features_of(detector, batch))
    torch.testing.assert_close(
        folded.head_inputs(features_of(folded, batch)), expected, rtol=1e-3, atol=1e-3
    )


def test_a_folded_efficientnet_computes_what_timms_does():
    torch.manual_seed(0)
    network, images = timm.create_model("efficientnet_lite0"), torch.randn(8, 3, 64, 64)
    for layer in network.modules():
        layer.momentum = 0.8
    network(images)
    expected = network.eval().forward_features(images)
    folded = fold_batch_norms(use_cpu_kernels(network))
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in folded.blocks.modules())
    torch.testing.assert_close(folded.forward_features(images), expected, rtol=1e-3, atol=1e-3)
