import math

import numpy as np
import pytest
import torch

from fsda_core.engine.ema import MovingAverage
from fsda_core.engine.solver import build_optimizer, learning_rate
from tests.helpers import tiny_config, tiny_detector


@pytest.mark.parametrize("steps", [8, 150, 5000])
def test_any_run_nears_its_base_rate_and_decays(steps):
    cfg = tiny_config("source-only", "SOLVER.MAX_ITER", steps, "SOLVER.WARMUP_ITERS", 1000)
    rates = [learning_rate(cfg, step) / cfg.SOLVER.BASE_LR for step in range(steps)]
    assert rates[0] < 0.4
    assert 0.8 < max(rates) <= 1
    assert 0.01 <= rates[-1] < 0.06


def test_the_average_covers_weights_and_statistics():
    model = torch.nn.BatchNorm1d(1)
    average, expected = MovingAverage(model, decay=0.9, ramp_steps=2), 1.0
    for step in range(1, 6):
        model.weight.data.fill_(10 * step)
        model.running_var.fill_(10 * step)
        model.num_batches_tracked += 1
        average.update(torch.tensor(average.share(step)))
        decay = 0.9 * (1 - math.exp(-step / 2))
        expected = decay * expected + (1 - decay) * 10 * step
    assert average.model.weight.item() == pytest.approx(expected)
    assert average.model.running_var.item() == pytest.approx(expected)
    assert average.model.num_batches_tracked == 5


def test_a_trained_backbone_learns_ever_slower_with_depth():
    cfg, detector = tiny_config("joint"), tiny_detector(["a"])
    assert set(detector.rate_factors(cfg).values()) == {5}
    cfg.MODEL.WEIGHTS = "any"
    factors = detector.rate_factors(cfg)
    backbone = [factors[parameter] for parameter in detector.backbone.parameters()]
    assert backbone == pytest.approx(np.geomspace(2, 0.1, len(backbone), endpoint=False))
    assert {factors.get(parameter, 1) for parameter in detector.neck.parameters()} == {1}
    assert {factors[parameter] for parameter in detector.head.parameters()} == {3}


def test_sgd_starts_from_no_momentum_if_its_first_step_overflows():
    layer, scaler = torch.nn.Linear(64, 64, bias=False), torch.amp.GradScaler("cpu")
    cfg = tiny_config("joint", "SOLVER.OPTIMIZER", "SGD", "SOLVER.WEIGHT_DECAY", 0)
    before = layer.weight.detach().clone()
    torch.use_deterministic_algorithms(True)  # which fills uninitialised memory with NaN
    try:
        optimizer = build_optimizer(cfg, layer, {})
        for gradient in (math.inf, 1.0):
            optimizer.zero_grad()
            scaler.scale(gradient * layer.weight.sum()).backward()
            scaler.step(optimizer)
            scaler.update()
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(layer.weight.detach(), before - 1.9 * cfg.SOLVER.BASE_LR)


def test_muon_moves_hidden_kernels_as_torchs_does_and_skips_an_overflow():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(4, 8, 3, bias=False), torch.nn.Conv2d(8, 2, 1))
    cfg, scaler = tiny_config("joint", "SOLVER.OPTIMIZER", "Muon"), torch.amp.GradScaler("cpu")
    starts = [x.weight.detach().clone() for x in model]
    hidden, last = (x.flatten(1).clone().requires_grad_() for x in starts)
    rate, decay = cfg.SOLVER.BASE_LR, cfg.SOLVER.WEIGHT_DECAY
    ours = build_optimizer(cfg, model, {})
    theirs = [
        torch.optim.Muon([hidden], 3 * rate, decay / 3, 0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([last], rate, weight_decay=decay),
    ]
    for factor in (1.0, math.inf, 1.0, 1.0):
        gradients = [torch.randn_like(x) for x in starts]
        ours.zero_grad()
        loss = sum((x.weight * g).sum() for x, g in zip(model, gradients, strict=True))
        scaler.scale(factor * loss).backward()
        scaler.unscale_(ours)
        scaler.step(ours)
        scaler.update()
        hidden.grad, last.grad = (x.flatten(1) for x in gradients)
        for optimizer in theirs if factor == 1 else ():
            optimizer.step()
    for layer, expected, start in zip(model, (hidden, last), starts, strict=True):
        change = expected - start.flatten(1)
        assert ((layer.weight - start).flatten(1) - change).norm() < 0.05 * change.norm()
