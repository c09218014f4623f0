"""A short run of the factory or of a baseline brings the demo's detector some way into the fog."""

import pytest

from fsda_core.data import load_dataset
from fsda_core.data.streets import write_streets
from fsda_core.engine.stages import Stages
from sffsda import Guidance
from sffsda.baselines.methods import BASELINES
from sffsda.chain import FACTORY, TWIN, FactoryChain
from tests.helpers import factory_config

METHODS = {FACTORY: FactoryChain.factory, **BASELINES}


@pytest.fixture(scope="module")
def score(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fog")
    test = load_dataset(write_streets(folder, "test", 12, foggy=True, seed=5))
    brief = "SOLVER.MAX_ITER", 12, "SOLVER.BASE_LR", 0.0005, "SOLVER.PRECISION", "float32"
    cfg, targets = factory_config("demo-ssd", *brief), Guidance.load(scenes.shots)
    chain = FactoryChain(cfg, Stages(folder / "run"), "demo-generator", targets, TWIN)
    return lambda name, method: chain.score(name, method(chain), test).scores["AP50"]


@pytest.mark.parametrize("name", METHODS)
def test_ap_rises(score, name):
    assert score(name, METHODS[name]) > score("source", FactoryChain.source_detector) + 5
