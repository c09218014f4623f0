"""The paper's configs, with small random networks, on a generated tree of the real layout."""

import json

import pytest
import torch
from torch.nn import functional as F

from fsda_core.checkpoint import load_detector, save_checkpoint
from fsda_core.config import flatten
from fsda_core.data import load_dataset
from fsda_core.errors import UserError
from fsda_core.modeling import build_detector
from sffsda import load_config
from sffsda.paper_datasets import CLASS_NAMES
from sffsda.restyling import stage
from sffsda.stylegan2 import Discriminator, Gan, Generator, save_gan
from tests.helpers import QUICK_FACTORY, ROOT, fsda, same_weights, tiny_ssd_config
from tests.labelling_helpers import instead_of_a_person
from tests.paper_trees import write_voc_trees

FOLDER = ROOT / "projects/SFFSDA/configs/paper"
IN_DOMAIN = ["voc-cat", "voc-car", "bedroom"]
CROSS_DOMAIN = sorted(
    {path.stem for path in FOLDER.glob("[a-z]*.yaml")} - {"voc-source", *IN_DOMAIN}
)
BRIEF = [
    *QUICK_FACTORY,
    *("SFFSDA.LABELS.COUNT", 2, "SFFSDA.HEAD.STEPS", 30, "SFFSDA.HEAD.LR", 0.01),
    *("SFFSDA.HEAD.GRID", 4, "SFFSDA.SYNTHESIS.COUNT", 2, "SFFSDA.SYNTHESIS.SCORE_THRESH", 0.05),
    *("SOLVER.MAX_ITER", 1, "SOLVER.IMS_PER_BATCH", 2, "TEST.DETECTIONS_PER_IMAGE", 10),
]
SMALL = ["MODEL.TIMM.NAME", "mobilenetv4_conv_small_050", "MODEL.SSD.CANDIDATES_PER_CLASS", 1]
# SSD300 itself trains in the source's config.
LIGHT_SSD = [
    item
    for key, value in flatten(tiny_ssd_config()).items()
    if key.startswith(("MODEL.SSD.", "MODEL.BACKBONE.NAME", "INPUT.MAX_SIZE_TRAIN"))
    for item in (key, value)
]


class RandomClip(torch.nn.Module):
    phrases = ()

    def __init__(self, name):
        super().__init__()

    def embed_images(self, images):
        return F.normalize(images.mean((2, 3)))

    def embed_phrase(self, phrase):
        RandomClip.phrases += (phrase,)
        return F.normalize(torch.randn(2, 3))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_voc_trees(tmp_path_factory.mktemp("voc"))
    torch.manual_seed(0)
    channels = [8, 8, 8, 8]
    save_gan(Gan(Generator([8, 8], channels), Discriminator(channels)), folder / "generator.pth")
    cfg = tiny_ssd_config(*SMALL, "MODEL.CLASSES", list(CLASS_NAMES))
    save_checkpoint(folder / "ssd.pth", cfg, build_detector(cfg))
    return folder


@pytest.fixture(autouse=True)
def stand_ins(folder, monkeypatch):
    def draw_each_class(page):
        boxes = [[name, 2 + 16 * i, 4, 14 + 16 * i, 28] for i, name in enumerate(page["classes"])]
        return [{"status": "accepted", "boxes": boxes}] * 2

    monkeypatch.setenv("DETECTRON2_DATASETS", str(folder))
    instead_of_a_person(monkeypatch, draw_each_class)
    monkeypatch.setattr(stage, "Clip", RandomClip)
    monkeypatch.setattr(RandomClip, "phrases", ())


def run(config, folder, out, *flags, overrides=()):
    fsda(
        *("factory", "run", "--config-file", FOLDER / f"{config}.yaml", "--out", out),
        *("--generator", folder / "generator.pth", *flags, *BRIEF, *overrides),
    )


def test_the_sets_keep_vocs_splits_pixels_and_difficult_objects():
    for name in ("voc07", "clipart", "comic", "watercolor"):
        test = load_dataset(f"{name}_test")
        assert test.box_counts() == {"car": 2, "cat": 1, "person": 1}
        assert test.scored_counts() == {"car": 1, "cat": 1, "person": 1}
        assert test.records[0]["annotations"][0]["bbox"] == [7, 9, 40, 30]
        showing = [len(load_dataset(f"{name}_test_with_{c}").records) for c in ("cat", "car")]
        assert showing == [1, 2]
    for name, count in (("clipart", 12), ("comic", 5), ("watercolor", 5)):
        shots = load_dataset(f"{name}_shots")
        assert len({record["file_name"] for record in shots.records}) == count
        assert all("JPEGImages/train" in record["file_name"] for record in shots.records)
        assert not shots.box_counts()


def test_a_missing_set_names_its_place(monkeypatch, tmp_path):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    with pytest.raises(UserError, match="comic is missing"):
        load_dataset("comic_test")


def test_the_source_detector_trains_on_both_years(tmp_path):
    fsda(
        *("train", "--config-file", FOLDER / "voc-source.yaml", "OUTPUT_DIR", tmp_path),
        *("MODEL.TIMM.PRETRAINED", False, "MODEL.DEVICE", "cpu"),
        *("SOLVER.IMS_PER_BATCH", 1, "SOLVER.MAX_ITER", 1),
    )
    scores = json.loads((tmp_path / "inference/voc07_test/scores.json").read_text())
    assert {"VOC07-cat", "VOC07-car", "VOC07-person"} < scores.keys()


@pytest.mark.parametrize("config", CROSS_DOMAIN)
def test_a_cross_domain_config_has_its_images_phrase_and_class(config, folder, tmp_path):
    look, name = config.split("-")
    run(config, folder, tmp_path, "--detector", folder / "ssd.pth")
    assert set(RandomClip.phrases) == {"photo", look}
    inputs = json.loads((tmp_path / "adapt/stage.json").read_text())["inputs"]
    assert inputs["target images"] == load_dataset(f"{look}_shots").image_digest()
    assert list(load_dataset(tmp_path / "synthesize/images.json").box_counts()) == [name]
    assert (tmp_path / f"scores/factory/{look}_test/scores.json").exists()
    assert not same_weights(tmp_path / "model_final.pth", folder / "ssd.pth")

    if config == "clipart-cat":  # Table 5: one target after another
        run("comic-cat", folder, tmp_path / "next", "--detector", tmp_path / "model_final.pth")
        assert load_detector(tmp_path / "next/model_final.pth").classes == list(CLASS_NAMES)


@pytest.mark.parametrize("config", IN_DOMAIN)
def test_an_in_domain_config_trains_a_new_detector(config, folder, tmp_path):
    full = load_config(config_file=FOLDER / f"{config}.yaml")
    assert (full.MODEL.BACKBONE.NAME, full.INPUT.MAX_SIZE_TRAIN) == (
        "build_ssd_vgg16_backbone",
        300,
    )
    run(config, folder, tmp_path, overrides=[*LIGHT_SSD, *SMALL])
    classes = ["bed", "window"] if config == "bedroom" else [config.removeprefix("voc-")]
    assert load_detector(tmp_path / "model_final.pth").classes == classes
    assert not (tmp_path / "adapt").exists()
    assert (tmp_path / "results.json").exists() == (config != "bedroom")
