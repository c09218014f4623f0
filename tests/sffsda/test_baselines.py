import copy

import pytest
import torch

from fsda_core.checkpoint import load_detector
from fsda_core.data import load_dataset
from fsda_core.data.images import read_image
from fsda_core.engine.stages import Stages
from fsda_core.teaching import batch_norms, blend_statistics
from sffsda import Guidance
from sffsda.baselines import methods
from sffsda.chain import FactoryChain
from tests.helpers import factory_config, faster_rcnn_run, features_of

CPU = ["MODEL.DEVICE", "cpu"]


@pytest.mark.parametrize("name", ["demo-ssd", "demo-yolo"])
def test_the_statistics_are_those_of_torchs_training_mode(name, scenes):
    targets, source = load_dataset(scenes.shots), load_detector(name, CPU)
    batch = [{"image": torch.tensor(read_image(r)).permute(2, 0, 1)} for r in targets.records]
    side = max(batch[0]["image"].shape)
    oracle, pure, blended = (copy.deepcopy(source) for _ in range(3))
    for norm in batch_norms(oracle.train()):
        norm.momentum = 1.0
    with torch.no_grad():
        expected = oracle.head_inputs(features_of(oracle, batch))
        blend_statistics(pure, targets, side, source_images=0)
        for ours, theirs in zip(pure.head_inputs(features_of(pure, batch)), expected, strict=True):
            torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0.01)

    blend_statistics(blended, targets, side, source_images=3 * len(batch))
    old, target, new = (batch_norms(model)[0] for model in (source, oracle, blended))
    assert not torch.allclose(old.running_mean, target.running_mean, rtol=0.1)
    for key in ("running_mean", "running_var"):
        mixed = 0.75 * getattr(old, key) + 0.25 * getattr(target, key)
        torch.testing.assert_close(getattr(new, key), mixed, atol=1e-4, rtol=1e-3)


def test_a_baseline_with_nothing_to_work_with_gives_no_model(scenes, tmp_path):
    targets, stages = Guidance.load(scenes.shots), Stages(tmp_path / "run")
    unsure = factory_config("demo-ssd", "SFFSDA.SCENES.SCORE_THRESH", 1)
    assert methods.self_training(FactoryChain(unsure, stages, "", targets)) is None
    frozen = factory_config(faster_rcnn_run(tmp_path).MODEL.WEIGHTS)
    assert methods.batch_norm(FactoryChain(frozen, stages, "", targets)) is None
