import numpy as np
import pytest
import torch

from fsda_core.data import Domain, Sample, load_dataset, transforms
from fsda_core.data.batches import Batches, batch_counts
from fsda_core.data.pool import ImagePool
from fsda_core.errors import UserError
from fsda_core.modeling.yolo.augmentation import YoloAugmentation
from tests.helpers import tiny_config

COUNTS = {Domain.SOURCE: 3, Domain.TARGET: 1}


@pytest.fixture
def pool(scenes):
    sets = {Domain.SOURCE: scenes.source, Domain.TARGET: scenes.shots}
    return ImagePool({d: load_dataset(path).records for d, path in sets.items()}, 64, 10**6)


def images(batch):
    return torch.stack([inputs["image"] for inputs in batch])


def test_a_batch_depends_on_seed_and_step_alone(pool):
    def batches(seed=0, *place):
        return Batches(pool, YoloAugmentation(tiny_config(), pool), COUNTS, seed, *place)

    fifth = images(batches()[5])
    assert [x["domain"] for x in batches()[5]] == [Domain.SOURCE] * 3 + [Domain.TARGET]
    assert torch.equal(images(list(batches().stream(range(3, 6), num_workers=1))[-1]), fifth)
    assert torch.equal(images(batches(0, 1, 2)[5]), fifth[1::2])
    assert not torch.equal(images(batches()[6]), fifth)
    assert not torch.equal(images(batches(1)[5]), fifth)


def test_an_epoch_shows_every_image_once(pool):
    seen = []

    def record(sample, domain, rng):
        seen.append(sample.image.tobytes())
        return Sample(sample.image.copy(), sample.boxes, sample.classes, sample.domains)

    list(Batches(pool, record, {Domain.SOURCE: 6}, seed=0).stream(range(4), 0))
    assert len(set(seen)) == len(seen) == len(pool.records[Domain.SOURCE])


def test_an_unreadable_image_in_a_worker_stays_a_plain_error(pool):
    pool.records[Domain.TARGET][:] = [pool.records[Domain.TARGET][0] | {"file_name": "gone.jpg"}]
    batches = Batches(pool, YoloAugmentation(tiny_config(), pool), COUNTS, seed=0)
    with pytest.raises(UserError, match=r"^Cannot read the image gone\.jpg"):
        next(batches.stream(range(1), num_workers=1))


@pytest.mark.parametrize(("size", "share", "target"), [(16, 0.25, 4), (4, 0, 1), (4, 1, 3)])
def test_each_domain_gets_at_least_one_image(size, share, target):
    counts = batch_counts(
        tiny_config("joint", "SOLVER.IMS_PER_BATCH", size, "DATALOADER.TARGET_SHARE", share)
    )
    assert counts == {Domain.SOURCE: size - target, Domain.TARGET: target}


def test_each_process_gets_an_even_part(monkeypatch):
    monkeypatch.setattr("detectron2.utils.comm.get_world_size", lambda: 2)
    with pytest.raises(UserError, match="a multiple of 2"):
        tiny_config("asyfod", "SOLVER.IMS_PER_BATCH", 9)


def test_colour_gains():
    sample = Sample(np.array([[[200, 100, 100]]], np.uint8), *[np.empty(0)] * 3)
    darker, grey = (transforms.scale_hsv(sample, np.array(g)) for g in ([1, 1, 0.5], [1, 0, 1]))
    np.testing.assert_allclose(darker.image[0, 0], [100, 50, 50], atol=1)
    np.testing.assert_array_equal(grey.image[0, 0], [200, 200, 200])
