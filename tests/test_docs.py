"""The commands and code of every page, in order, on a few drawn scenes; and the pages' links."""

import re
import shlex
import shutil
import subprocess
import sys
import webbrowser
from functools import reduce

import pytest
import torch

from asyfod import AsyFODTrainer
from fsda_core import command
from fsda_core.model_zoo import get_checkpoint_file
from sffsda import SFFSDATrainer
from tests.helpers import ROOT, edited_labels, fsda, instances, unavailable
from tests.labelling_helpers import instead_of_a_person

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("projects/*/README.md")])
# Commands with these need other machines, public data or minutes. Only their flags are checked.
NOT_RUN = (
    *("benchmark ", "--num-gpus", "configs/paper/", "cars.pkl", "output/zoo", " DIR"),
    *("faster-rcnn.yaml", "theirs/", "--import", "VOC2007/", "cells/", "target/", "demo-factory/"),
    "control.rest.json",
)
# The most that a setting may be.
LIMITS = {
    "SOLVER.MAX_ITER": 1,
    "SOLVER.IMS_PER_BATCH": 4,
    "SFFSDA.PRETRAIN.STEPS": 2,
    "SFFSDA.ADAPT.STEPS": 1,
    "SFFSDA.ADAPT.DISCRIMINATOR_WARMUP_STEPS": 1,
    "SFFSDA.LABELS.COUNT": 10,
    "SFFSDA.HEAD.STEPS": 20,
    "SFFSDA.HEAD.WIDTH": 8,
    "SFFSDA.HEAD.FOLDS": 0,
    "SFFSDA.SYNTHESIS.COUNT": 4,
    "SFFSDA.SYNTHESIS.SCORE_THRESH": 0.05,
    "SFFSDA.METRICS.SAMPLES": 4,
    "SFFSDA.PRETRAIN.MAX_CHANNELS": 8,
    "INPUT.MAX_SIZE_TRAIN": 160,
    "INPUT.OBJECT_SIZE": 0,
    "MODEL.DINOV2.WIDTH": 64,
    "MODEL.DINOV2.DEPTH": 4,
    "MODEL.DINOV2.CHANNELS": 16,
}


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.S | re.M)


def name_of(page):
    return str(page.relative_to(ROOT))


class FlagsAccepted(Exception):
    pass


def stop_before_the_work():
    raise FlagsAccepted


@pytest.fixture
def small(monkeypatch):
    for trainer in (AsyFODTrainer, SFFSDATrainer):

        def check_config(cfg, check=trainer.check_config):
            for key, most in LIMITS.items():
                *sections, name = key.split(".")
                if sections[0] in cfg:
                    node = reduce(getattr, sections, cfg)
                    node[name] = min(node[name], most)
            cfg.MODEL.TIMM.PRETRAINED &= cfg.MODEL.META_ARCHITECTURE != "DINOv2Detector"
            check(cfg)

        monkeypatch.setattr(trainer, "check_config", staticmethod(check_config))

    monkeypatch.setattr("fsda_core.adaptation.command.DEFAULT_FOLDS", 2)
    monkeypatch.setattr("asyfod.views._MOST_IMAGES", 4)
    monkeypatch.setattr("sffsda.labelling.drafts._FEWEST_CANDIDATES", 1)
    monkeypatch.setattr("fsda_core.teaching.views._TRIAL_IMAGES", 2)
    monkeypatch.setattr("fsda_core.teaching.survey._MOST_IMAGES", 2)

    instead_of_a_person(monkeypatch, lambda page: [{"status": "accepted"}] * 10)
    monkeypatch.setattr(webbrowser, "open", lambda *_, **__: True)


@pytest.fixture
def users_folder(scenes, tmp_path, monkeypatch):
    """With the files that the pages take the reader to have."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DETECTRON2_DATASETS", raising=False)
    for folder in ("shots", "datasets/fsda_demo"):
        (tmp_path / folder).mkdir(parents=True)
    sets = vars(scenes) | {"clear_test": scenes.test}
    for name, labels in sets.items():
        for folder in (tmp_path, tmp_path / "datasets/fsda_demo"):
            edited_labels(labels, folder / f"{name}.json", lambda _: None)
    shutil.copy("shots.json", "shots")
    for name in ("images", "photos"):
        shutil.copytree(scenes.source.with_suffix(""), name, ignore=shutil.ignore_patterns("*1*"))
    for file in (tmp_path / "images").iterdir():  # so that they are not the source's
        file.write_bytes(file.read_bytes() + b"\0")
    shutil.copy(scenes.test.with_suffix("") / "0000.jpg", "photo.jpg")
    shutil.copy(get_checkpoint_file("demo-ssd"), "model.pth")
    for name in ("projects", "fsda_core"):
        (tmp_path / name).symlink_to(ROOT / name)
    return tmp_path


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=name_of)
def test_its_commands_and_code_run(page, small, users_folder, monkeypatch):
    if page.name == "labelling.md":
        (users_folder / "adapted").mkdir()
        shutil.copy(get_checkpoint_file("demo-generator"), "adapted/generator.pth")
    boxes = instances([[0, 0, 32, 32], [8, 8, 60, 60], [20, 0, 50, 30]], gt_domain=[0, 0, 1])
    names = {"feature_map": torch.randn(1, 256, 4, 4), "instances": [boxes]}
    for language, text in blocks(page):
        if language == "python":
            exec(text, names)
        for line in text.replace("\\\n", "").splitlines() if language == "sh" else ():
            program, *words = shlex.split(line, comments=True) or [""]
            if program == "make":
                assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
            elif program == "fsda" and any(sign in line for sign in NOT_RUN):
                filler = ["--source", "s", "--shots", "t", "--out", "o"]
                words = [w for word in words for w in (filler if word == "…" else [word])]
                with monkeypatch.context() as patch, pytest.raises(FlagsAccepted):
                    patch.setattr(command, "keep_freed_memory", stop_before_the_work)
                    fsda(*words)
            elif program == "fsda":
                try:
                    fsda(*words)
                except SystemExit as error:
                    (unavailable if "download" in str(error) else pytest.fail)(f"{line}: {error}")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


@pytest.mark.parametrize("words", ["", "adapt", "export", "factory run", "predict", "suggest"])
def test_help_imports_no_torch(words):
    program = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules)); "
    program += "from fsda_tools.cli import main; main()"
    arguments = [sys.executable, "-c", program, *words.split(), "--help"]
    output = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    assert output.startswith("usage: fsda") and output.endswith("False\n")
