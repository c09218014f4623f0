"""No run is lost: to a kill, a signal, a second run, a NaN or a full disk."""

import json
import os
import resource
import signal
import subprocess
import sys

import pytest
import torch

from asyfod import AsyFODTrainer
from fsda_core.checkpoint import read_checkpoint
from fsda_core.engine.step import TrainingStep
from sffsda.label_head.trainer import HeadTrainer
from sffsda.restyling.trainer import RestylingTrainer
from tests.helpers import (
    QUICK_FACTORY,
    TINY_BATCH,
    TINY_MODEL,
    as_typed,
    faster_rcnn_run,
    fsda,
    same_weights,
)

pytestmark = pytest.mark.usefixtures("no_report")

# Forks, so that the imports are paid once. The unbroken run gives the scale of the random moments.
KILLER = """
import gc, os, random, signal, sys, time
import asyfod, sklearn.manifold, torch._dynamo, torch.utils.tensorboard
from fsda_tools.cli import main

def run(out, seconds=None):
    if (pid := os.fork()) == 0:
        main([*sys.argv[1:], "--resume", "--out", out])
        os._exit(0)
    if seconds is not None:
        time.sleep(seconds)
        os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

gc.freeze()
start = time.monotonic()
assert run("whole") == 0
duration = time.monotonic() - start
random.seed(0)
endings = [run("killed", random.uniform(0, duration / 6)) for _ in range(20)]
print(endings.count(-signal.SIGKILL), endings.count(0), run("killed"))
"""


def ending_of(*arguments):
    with pytest.raises(SystemExit) as stopped:
        fsda(*arguments)
    return stopped.value.code


@pytest.fixture
def adapt(scenes):
    data = ["--source", scenes.source, "--shots", scenes.shots, "--source-steps", 6, "--steps", 3]
    return ["adapt", *data, "--folds", 0, *TINY_MODEL, *TINY_BATCH]


def before_call(monkeypatch, owner, name, number, action):
    """Run `action(*arguments)` before that call, counted from 1."""
    original, calls = getattr(owner, name), []

    def patched(*arguments, **options):
        calls.append(None)
        if len(calls) == number:
            action(*arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, patched)


def sending(number):
    return lambda *_: os.kill(os.getpid(), number)


@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has loaded torch")
def test_twenty_kills_at_random_moments_change_no_weight(adapt, tmp_path):
    options = "--source-steps", 30, "--steps", 10, "--folds", 2, "SOLVER.CHECKPOINT_PERIOD", 2
    command = [sys.executable, "-c", KILLER, *as_typed(*adapt, *options)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    killed, finished, status = map(int, result.stdout.split()[-3:])
    assert (killed + finished, status) == (20, 0), result.stderr
    assert killed >= 10 and "is resumed" in result.stdout
    assert same_weights(*(tmp_path / name / "model_final.pth" for name in ("whole", "killed")))
    assert len({path.read_text() for path in tmp_path.glob("*/verdict.json")}) == 1
    lines = (tmp_path / "killed/source/metrics.json").read_text().splitlines()
    steps = [json.loads(line)["iteration"] for line in lines]
    assert steps == sorted(set(steps))


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGTERM, 0), (signal.SIGINT, 1)])
def test_a_signal_saves_and_exits(adapt, tmp_path, monkeypatch, capsys, number, workers):
    fsda(*adapt, "--out", tmp_path / "whole")
    before_call(monkeypatch, TrainingStep, "losses", 4, sending(number))
    arguments = [*adapt, "--out", tmp_path / "run", "DATALOADER.NUM_WORKERS", workers]
    assert ending_of(*arguments) == 128 + number
    assert "Stopped and saved after step 4" in capsys.readouterr().err
    assert (tmp_path / "run/source/model_0000003.pth").exists()
    fsda(*arguments, "--resume")
    assert same_weights(*(tmp_path / name / "model_final.pth" for name in ("whole", "run")))


def test_a_fault_while_loading_ends_the_process(adapt, tmp_path):
    script = "import fsda_core.data.pool as pool; pool.read_resized = lambda *_: 1 / 0\n"
    script += "from fsda_tools.cli import main; main()"
    arguments = as_typed(*adapt, "--out", tmp_path, "DATALOADER.NUM_WORKERS", 2)
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, timeout=90
    )
    assert result.returncode == 1 and b"ZeroDivisionError" in result.stderr


def test_a_detector_that_samples_resumes_exactly_too(scenes, tmp_path, monkeypatch):
    start = faster_rcnn_run(tmp_path).MODEL.WEIGHTS
    command = ["factory", "finetune", scenes.shots, "--detector", start, *QUICK_FACTORY]
    fsda(*command, "--out", tmp_path / "whole")
    before_call(monkeypatch, TrainingStep, "losses", 1, sending(signal.SIGTERM))
    assert ending_of(*command, "--out", tmp_path / "run") == 143
    fsda(*command, "--out", tmp_path / "run", "--resume")
    assert same_weights(*(tmp_path / name / "model_final.pth" for name in ("whole", "run")))


@pytest.mark.parametrize("stage", ["adapt", "fit"])
def test_the_factorys_stages_save_and_resume(scenes, tmp_path, monkeypatch, stage):
    command = ["factory", stage, "demo-generator", *QUICK_FACTORY]
    if stage == "adapt":
        command += ["--target", scenes.shots]
        file, place = "generator.pth", (RestylingTrainer, "step")
    else:
        labels = tmp_path / "labels.json"
        fsda(
            "factory",
            "label",
            "demo-generator",
            "--detector",
            "demo-ssd",
            "--twin",
            "--count",
            3,
            "--out",
            labels,
        )
        command += ["--labels", labels, "--steps", 6]
        file, place = "head.pth", (HeadTrainer, "step")
    fsda(*command, "--out", tmp_path / "whole")
    before_call(monkeypatch, *place, 3, sending(signal.SIGTERM))
    assert ending_of(*command, "--out", tmp_path / "run") == 143
    assert "--resume" in ending_of(*command, "--out", tmp_path / "run")
    fsda(*command, "--out", tmp_path / "run", "--resume")
    states = (torch.load(tmp_path / name / file) for name in ("whole", "run"))
    torch.testing.assert_close(*(s.get("generator", s)["state"] for s in states), rtol=0, atol=0)


def test_two_runs_cannot_share_a_folder(adapt, tmp_path, monkeypatch):
    second = []

    def start_another(*_):
        command = [
            sys.executable,
            "-c",
            "from fsda_tools.cli import main; main()",
            *map(str, adapt),
        ]
        second.append(
            subprocess.run(
                [*command, "--out", tmp_path, "--resume"], capture_output=True, text=True
            )
        )

    before_call(monkeypatch, AsyFODTrainer, "run_step", 2, start_another)
    fsda(*adapt, "--out", tmp_path)
    assert second[0].stderr.startswith(f"error: Another run is using {tmp_path}")


def test_a_nan_names_the_step_and_its_images_and_keeps_the_checkpoint(adapt, tmp_path, monkeypatch):
    def spoil(step, *_):
        step.parameters[0].data.fill_(torch.nan)

    before_call(monkeypatch, TrainingStep, "losses", 4, spoil)
    message = ending_of(*adapt, "--out", tmp_path, "SOLVER.CHECKPOINT_PERIOD", 2)
    files = (tmp_path / "source/not_finite.0.txt").read_text().splitlines()
    assert "not finite at step 4" in message and files[0] in message
    assert 4 <= len(files) <= 16 and all(map(os.path.isfile, files))
    (kept,) = (tmp_path / "source").glob("*.pth")
    assert read_checkpoint(kept).training["iteration"] == 1
    fsda(*adapt, "--out", tmp_path, "--resume")


def test_a_full_disk_leaves_the_previous_checkpoint_whole(adapt, tmp_path, monkeypatch):
    # The system then refuses to write past 100 kB, and Python ignores the signal that it sends.
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    before_call(
        monkeypatch,
        TrainingStep,
        "losses",
        3,
        lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1])),
    )
    try:
        message = ending_of(*adapt, "--out", tmp_path, "SOLVER.CHECKPOINT_PERIOD", 2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert "model_0000003.pth" in message and "disk is full" in message
    assert [path.name for path in (tmp_path / "source").glob("*model_*")] == ["model_0000001.pth"]
    fsda(*adapt, "--out", tmp_path, "--resume")
    assert (tmp_path / "model_final.pth").exists()
