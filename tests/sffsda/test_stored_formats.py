"""The fixture was saved once. Never remake it: add one for each new format version."""

import shutil

import pytest

from fsda_core.engine.stages import Stages
from sffsda import Guidance, LabelSet, adapt_generator, load_config, load_gan, load_head
from sffsda.chain import FactoryChain
from tests.helpers import FIXTURES

FORMAT_1 = FIXTURES / "factory_format_1"


def test_generators_labels_and_heads_of_format_1_keep_opening():
    gan = load_gan(FORMAT_1 / "run/adapt/generator.pth")
    labels = LabelSet.read_for(FORMAT_1 / "labels.json", gan, "g").usable()
    head, truncation = load_head(FORMAT_1 / "run/fit/head.pth", gan, "g")
    assert (truncation, gan.truncation, labels.truncation) == (0.8, 0.8, 0.8)
    assert [sample.boxes for sample in labels.samples] == [[("cell", 2, 3, 10, 12)]]
    ((images, activations),) = gan.synthesize(labels.z(), truncation)
    assert images.mean() == pytest.approx(-0.5261, abs=1e-3)
    assert gan.twin.generator(labels.z(), truncation).mean() == pytest.approx(-0.0550, abs=1e-3)
    best = head.detect(activations[::2], 0.05)[0].pred_boxes.tensor[0]
    assert best.tolist() == pytest.approx([1.2665, 8.6, 5.7903, 15.2345], abs=0.01)


def test_a_run_of_format_1_is_not_repeated_and_resumes(tmp_path, caplog):
    folder = shutil.copytree(FORMAT_1, tmp_path / "copy")
    cfg, guidance = (
        load_config(config_file=folder / "settings.yaml"),
        Guidance.load(folder / "target"),
    )
    start = load_gan(folder / "start.pth")
    saved = FactoryChain(cfg, Stages(folder / "run"), folder / "start.pth", guidance).gan
    assert "adapt: already done" in caplog.text
    resumed = adapt_generator(cfg, start, guidance, folder / "run/adapt", resume=True)
    assert load_gan(resumed).identity() == saved.identity()
