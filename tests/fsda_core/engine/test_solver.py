import math

import pytest
import torch

from fsda_core.engine.ema import MovingAverage
from fsda_core.engine.solver import learning_rate
from tests.helpers import tiny_config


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
        average.update(step)
        decay = 0.9 * (1 - math.exp(-step / 2))
        expected = decay * expected + (1 - decay) * 10 * step
    assert average.model.weight.item() == pytest.approx(expected)
    assert average.model.running_var.item() == pytest.approx(expected)
    assert average.model.num_batches_tracked == 5
