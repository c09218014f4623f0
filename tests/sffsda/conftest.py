import pytest

from sffsda import Guidance, adapt_generator, label, load_gan
from tests.helpers import factory_config


@pytest.fixture(scope="session")
def adapted_file(scenes, tmp_path_factory):
    """The demo's generator, a little way towards fog."""
    cfg, folder = factory_config(None, "SFFSDA.ADAPT.STEPS", 10), tmp_path_factory.mktemp("adapted")
    return adapt_generator(cfg, load_gan("demo-generator"), Guidance.load(scenes.shots), folder)


@pytest.fixture(scope="session")
def twin_labels(adapted_file, tmp_path_factory):
    """A label file of that generator. Copy it before changing it."""
    path = tmp_path_factory.mktemp("labels") / "labels.json"
    label(factory_config("demo-ssd"), load_gan(adapted_file), adapted_file, path, twin=True)
    return path
