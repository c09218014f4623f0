"""Training states that the release of format 1 saved. Never remake the fixture."""

import shutil

import torch

from sffsda import Guidance, LabelSet, adapt_generator, fit_head, load_config, load_gan
from tests.helpers import FIXTURES

FORMAT_1 = FIXTURES / "factory_format_1"


def test_restyling_goes_on_from_a_state_of_format_1(tmp_path):
    state = torch.load(FORMAT_1 / "run/adapt/training.pth")
    torch.save(state | {"steps": 1}, tmp_path / "training.pth")  # as if one step were left
    cfg, start = load_config(config_file=FORMAT_1 / "settings.yaml"), FORMAT_1 / "start.pth"
    adapt_generator(cfg, load_gan(start), Guidance.load(FORMAT_1 / "target"), tmp_path, resume=True)
    optimizer = torch.load(tmp_path / "training.pth")["generator_optimizer"]
    assert optimizer["state"][0]["step"] == state["generator_optimizer"]["state"][0]["step"] + 1
    assert optimizer["param_groups"][0]["capturable"]


def test_a_fit_of_format_1_that_was_stopped_ends_as_it_would_have(tmp_path, caplog):
    folder = shutil.copytree(FORMAT_1 / "stopped_fit", tmp_path / "fit")  # after 25 of 40 steps
    cfg = load_config(config_file=FORMAT_1 / "settings.yaml")
    gan = load_gan(FORMAT_1 / "run/adapt/generator.pth")
    resumed = fit_head(cfg, gan, LabelSet.read(FORMAT_1 / "labels.json"), folder, resume=True)
    assert "step 28/40" in caplog.text
    heads = (torch.load(file)["state"] for file in (resumed, folder / "unbroken.pth"))
    torch.testing.assert_close(*heads, atol=1e-4, rtol=1e-4)
