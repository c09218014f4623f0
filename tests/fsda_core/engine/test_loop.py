import json
import os
import signal

import pytest
import torch
from detectron2.utils.events import get_event_storage

from fsda_core.engine.loop import Loop
from fsda_core.engine.step_log import NotFiniteError
from fsda_core.stopping import Stopped


def counting(number, _):
    return {"loss": torch.tensor(float(number)), "lr": number / 10}


def lines_of(folder):
    return [json.loads(line) for line in (folder / "metrics.json").read_text().splitlines()]


@pytest.fixture
def readings(monkeypatch):
    """Makes the CPU pass for a GPU, and lists how many values each wait for it fetched."""
    sizes, tolist = [], torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(torch.Tensor, "tolist", lambda t: sizes.append(len(t)) or tolist(t))
    return sizes


def test_a_steps_randomness_depends_on_its_number_and_the_seed_alone():
    def draws(seed, start):
        drawn = []

        def step(number, rng):
            drawn.append((rng.random(), torch.rand(()).item()))
            return counting(number, rng)

        Loop(step, seed, lambda _: torch.rand(9), 2).run(start, 5)
        return drawn

    assert draws(0, 3) == draws(0, 0)[3:]
    assert len({value for pair in draws(0, 0) + draws(1, 0) for value in pair}) == 20


def test_it_saves_and_scores_by_its_periods_and_at_the_end(tmp_path):
    events = []

    def step(number, rng):
        get_event_storage().put_scalar("own", number, smoothing_hint=False)
        return counting(number, rng)

    def score():
        events.append("score")
        return {"AP": len(events)}

    loop = Loop(step, 0, events.append, 15, score, 20, tmp_path)
    loop.run(0, 45)
    assert events == [15, "score", 30, "score", 45, "score"]
    found = [(x["iteration"], x["own"], x["loss"], x["lr"], x["AP"]) for x in lines_of(tmp_path)]
    assert found == [(19, 19, 9.5, 1.9, 2), (39, 39, 29.5, 3.9, 4), (44, 44, 34.5, 4.4, 6)]
    loop.run(30, 45)
    assert [line["iteration"] for line in lines_of(tmp_path)] == [19, 39, 44]
    events.clear()
    loop.run(45, 45)
    assert events == [45, "score"]


def test_a_gpus_scalars_are_read_together_though_the_step_overwrites_them(readings, tmp_path):
    loss = torch.zeros(())
    Loop(lambda n, _: {"loss": loss.fill_(n)}, 0, print, 50, folder=tmp_path).run(0, 70)
    assert readings == [1, 1, 1, 17, 20, 10, 10, 10]
    assert [line["loss"] for line in lines_of(tmp_path)] == [9.5, 29.5, 49.5, 59.5]


def test_nothing_is_saved_after_a_scalar_that_is_not_finite(readings):
    saved = []
    with pytest.raises(NotFiniteError, match="loss is not finite at step 8") as caught:
        Loop(lambda n, _: {"loss": 1 / torch.tensor(n - 7.0)}, 0, saved.append, 5).run(0, 30)
    assert (saved, caught.value.step) == ([5], 7)


def test_a_signal_ends_the_step_and_saves_it(tmp_path):
    def step(number, rng):
        if number == 6:
            os.kill(os.getpid(), signal.SIGTERM)
        return counting(number, rng)

    saved = []
    with pytest.raises(Stopped, match="saved after step 7"):
        Loop(step, 0, saved.append, 5, lambda: 1 / 0, folder=tmp_path).run(0, 30)
    assert saved == [5, 7] and lines_of(tmp_path)[-1]["iteration"] == 6
