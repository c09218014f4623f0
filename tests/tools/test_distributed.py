"""Two Gloo processes on loopback. With one target image a batch, one of them never has a shot."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from detectron2.engine.launch import _find_free_port

from asyfod import AsyFOD, AsyFODTrainer
from fsda_core.data import load_dataset
from fsda_core.data.streets import write_streets
from fsda_core.engine import evaluate_checkpoint
from tests.helpers import TINY_BATCH, as_typed, error_of, same_weights, tiny_detector

SCRIPT = Path(__file__).with_name("distributed_script.py")


@pytest.fixture(scope="module")
def start(scenes, source_run):
    def start(out, *flags, launcher=()):
        arguments = [
            *(sys.executable, *launcher, SCRIPT, "adapt", "--out", out, "--steps", 3),
            *("--source", scenes.source, "--shots", scenes.shots, "--test", scenes.test),
            *(
                "--source-model",
                source_run.model,
                *TINY_BATCH,
                "INPUT.CROSS_DOMAIN_PROB",
                0,
                *flags,
            ),
        ]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        return subprocess.Popen(
            as_typed(*arguments), env=environment, stderr=subprocess.PIPE, text=True
        )

    return start


def finish(*processes, status=0):
    errors = [process.communicate(timeout=300)[1] for process in processes]
    assert [process.returncode for process in processes] == [status] * len(processes), errors
    assert "Traceback" not in "".join(errors)
    assert "Gloo still runs" not in "".join(errors)  # which at times aborts a process as it exits
    return errors


@pytest.fixture(scope="module")
def one_machine(start, tmp_path_factory):
    finish(start(out := tmp_path_factory.mktemp("one_machine"), "--num-gpus", 2))
    return out


def dumps(out):
    return [torch.load(out / f"rank{rank}.dump", weights_only=False) for rank in range(2)]


def test_both_processes_end_with_the_same_new_weights(one_machine, source_run):
    (first, _), (second, _) = dumps(one_machine)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert not same_weights(one_machine / "model_final.pth", source_run.model)


@pytest.mark.parametrize("launcher", ["two machines", "torchrun"])
def test_other_launchers_give_those_weights_too(start, one_machine, tmp_path, launcher):
    port = _find_free_port()
    if launcher == "torchrun":
        options = "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"
        finish(start(tmp_path, launcher=("-m", "torch.distributed.run", *options)))
    else:
        flags = "--num-machines", 2, "--dist-url", f"tcp://127.0.0.1:{port}", "--machine-rank"
        finish(*(start(tmp_path, *flags, rank) for rank in range(2)))
    for held, _ in dumps(tmp_path):
        torch.testing.assert_close(held, dumps(one_machine)[0][0], rtol=0, atol=0)


def test_division_and_alignment_are_those_of_one_process_with_all_instances(one_machine):
    parts = [steps[0] for _, steps in dumps(one_machine)]
    first, second = (part["batch"].targets for part in parts)
    assert not first.domains[first.valid].any()
    targets = first._make(map(torch.cat, zip(first, second, strict=True)))
    masks = torch.cat([part["masked"].class_weights for part in parts])
    embeddings = torch.cat([part["embeddings"] for part in parts]).requires_grad_()
    cfg = AsyFODTrainer.load_config(one_machine / "config.yaml")
    counts = load_dataset(cfg.DATASETS.SHOTS[0]).box_counts()
    model = AsyFOD(cfg, tiny_detector(["a"]), [counts[name] for name in cfg.MODEL.CLASSES])
    masked, scalars = model.adapt(embeddings, parts[0]["batch"]._replace(targets=targets))
    scalars["loss_align"].backward()
    assert torch.equal(masks, masked.class_weights) and masks.min() < 1
    # The processes' gradients are averaged later.
    assert parts[0]["gradient"].any()
    torch.testing.assert_close(
        torch.cat([part["gradient"] for part in parts]) / 2, embeddings.grad, rtol=1e-4, atol=1e-9
    )


def test_processes_share_one_teachers_labels_and_pad_alike(start, tmp_path):
    images = write_streets(tmp_path, "more", 6, foggy=True, seed=9)
    low = "TEACHER.SCORE_THRESH", 0.02, "TEACHER.STEPS_FACTOR", 1
    flags = "--unlabelled", images, "--teacher", "none", "--num-gpus", 2, *low
    finish(start(tmp_path / "run", *flags))
    first, second = ([x["batch"].targets for x in steps] for _, steps in dumps(tmp_path / "run"))
    assert any(targets.model_labelled.any() for targets in first + second)
    assert [x.boxes.shape for x in first] == [x.boxes.shape for x in second]


def test_sharded_evaluation_equals_unsharded(one_machine, scenes, tmp_path):
    settings = ["MODEL.WEIGHTS", one_machine / "model_final.pth", "DATASETS.TEST", scenes.test]
    cfg = AsyFODTrainer.load_config("", [*settings, "OUTPUT_DIR", tmp_path, "MODEL.DEVICE", "cpu"])
    sharded = json.loads((one_machine / "results.json").read_text())["asyfod"]
    assert evaluate_checkpoint(cfg)["test"] == pytest.approx(sharded, abs=1e-6)
    assert sharded["AP50"] > 0


def test_sigterm_to_the_launcher_stops_both_after_one_step_and_saves(start, tmp_path):
    process = start(
        tmp_path, "--num-gpus", 2, "--steps", 100_000, "SOLVER.CHECKPOINT_PERIOD", 99_999
    )
    while process.poll() is None and not (
        (log := tmp_path / "log.txt").exists() and "s/step" in log.read_text()
    ):
        time.sleep(0.1)
    process.send_signal(signal.SIGTERM)
    (error,) = finish(process, status=143)
    (checkpoint,) = tmp_path.glob("model_*.pth")
    assert error.count(f"saved after step {int(checkpoint.stem[6:]) + 1}.") == 2


def test_machines_that_see_different_folders_stop_with_the_reason(start, one_machine, tmp_path):
    flags = "--resume", "--num-machines", 2, "--dist-url", f"tcp://127.0.0.1:{_find_free_port()}"
    folders = shutil.copytree(one_machine, tmp_path / "first"), tmp_path / "second"
    errors = finish(
        *(start(out, *flags, "--machine-rank", rank) for rank, out in enumerate(folders)), status=1
    )
    assert all("every machine must see the same" in error for error in errors)


def test_a_run_on_the_cpu_joins_over_gloo_though_there_is_a_gpu(monkeypatch):
    def join(backend, *_):
        sys.exit(backend)

    for name, value in {"WORLD_SIZE": "2", "RANK": "0", "LOCAL_RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch.distributed, "init_process_group", join)
    assert error_of("train", "--eval-only", "MODEL.DEVICE", "cpu") == "gloo"
