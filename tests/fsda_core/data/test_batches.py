from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib.colors import hsv_to_rgb, rgb_to_hsv
from PIL import Image
from torch.nn import functional as F

from asyfod.box_exchange import exchange_boxes
from fsda_core.data import Domain, load_dataset
from fsda_core.data.augmentation import hue_turns
from fsda_core.data.batches import batch_counts
from fsda_core.data.collage import Colours
from fsda_core.data.painting import paint_at_once, paint_by_piece
from fsda_core.errors import UserError
from fsda_core.modeling.ssd.augmentation import SSDAugmentation
from fsda_core.modeling.yolo.augmentation import YoloAugmentation
from tests.collages import batches_of, drawn, sampler_of, samples, unchanged
from tests.helpers import tiny_config

COUNTS = {Domain.SOURCE: 3, Domain.TARGET: 1}


@pytest.fixture
def records(scenes):
    sets = {Domain.SOURCE: scenes.source, Domain.TARGET: scenes.shots}
    return {domain: load_dataset(path).records for domain, path in sets.items()}


@pytest.fixture
def mosaics():
    return YoloAugmentation(tiny_config("joint"), 64)


def images(batches, steps):
    return np.stack([sample.image for sample in samples(batches, steps)])


def test_a_batch_depends_on_seed_and_step_alone(records, mosaics):
    def batches(seed=0, **options):
        return batches_of(sampler_of(records, 64, seed), mosaics, COUNTS, **options)

    fifth = images(batches(), [5])
    assert [x.domain for x in samples(batches(), [5])] == [Domain.SOURCE] * 3 + [Domain.TARGET]
    assert np.array_equal(images(batches(), range(3, 6))[-4:], fifth)
    assert np.array_equal(images(batches(rank=1, world_size=2), [5]), fifth[1::2])
    assert not np.array_equal(images(batches(), [6]), fifth)
    assert not np.array_equal(images(batches(1), [5]), fifth)


@pytest.mark.parametrize("budget", [0, 340_000])
def test_a_set_that_is_too_large_streams_through_the_pool(records, mosaics, budget):
    small, large = (batches_of(sampler_of(records, 64), mosaics, COUNTS, x) for x in (budget, 1e9))
    assert np.array_equal(images(small, range(12)), images(large, range(12)))
    assert not budget or small.pool.pixels.numel() <= budget < 3 * large.pool._used


def test_a_step_decodes_only_its_own_share_of_a_large_set(tmp_path, mosaics, monkeypatch):
    record, read = drawn(tmp_path / "a.png", (8, 8)), []
    monkeypatch.setattr(
        "fsda_core.data.images.read_image",
        lambda *_: read.append(1) or np.zeros((8, 8, 3), np.uint8),
    )
    sampler = sampler_of({Domain.SOURCE: [record] * 5000}, 64)
    list(batches_of(sampler, mosaics, {Domain.SOURCE: 8}).stream(range(60)))
    assert 7 * 60 < len(read) <= 8 * 60


def test_an_epoch_shows_every_image_once(records):
    seen = images(batches_of(sampler_of(records, 64), unchanged, {Domain.SOURCE: 6}), range(4))
    assert len(np.unique(seen, axis=0)) == len(seen) == len(records[Domain.SOURCE])


def test_no_box_is_lost_to_padding_which_only_grows(tmp_path):
    def crowd(count):
        squares = ([x % 15 * 4, x // 15 * 4, x % 15 * 4 + 3, x // 15 * 4 + 3] for x in range(count))
        return drawn(tmp_path / f"{count}.png", (64, 64), *((box, 0, 255) for box in squares))

    counts = [0, 1, 3, 12, 13, 50, 200]
    sampler = sampler_of({Domain.SOURCE: list(map(crowd, counts))}, 64)
    batches = batches_of(sampler, unchanged, {Domain.SOURCE: 1}, steady=True)
    valid = [plan.targets.valid for plan in batches.stream(range(14))]
    assert sorted(int(x.sum()) for x in valid) == sorted(2 * counts)
    places = [x.shape[1] for x in valid]
    assert places == sorted(places) and len(set(places[7:])) == 1


def test_a_crowd_is_neither_an_object_nor_background(tmp_path):
    record = drawn(tmp_path / "a.png", (64, 64), ([0, 0, 9, 9], 0, 9), ([20, 20, 60, 50], 1, 9))
    record["annotations"][1]["iscrowd"] = 1
    (sample,) = samples(batches_of(sampler_of({Domain.SOURCE: [record]}, 64), unchanged, {0: 1}))
    assert sample.boxes.tolist() == [[0, 0, 9, 9]] and sample.ignored.tolist() == [[20, 20, 60, 50]]


def test_painting_is_bilinear_interpolation(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    record = drawn(tmp_path / "a.png", (30, 20))
    Image.fromarray(pixels).save(record["file_name"])
    batches = batches_of(sampler_of({Domain.SOURCE: [record]}, 75), unchanged, {Domain.SOURCE: 1})
    painted = paint_at_once(next(batches.stream([0])).painting, batches.pool.pixels)
    source = torch.tensor(pixels).permute(2, 0, 1)[None].float()
    expected = F.interpolate(source, (50, 75), mode="bilinear").permute(0, 2, 3, 1)
    torch.testing.assert_close(painted, expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("recipe", ["yolo", "ssd", "exchange"])
def test_a_cpu_paints_what_a_gpu_does(records, mosaics, recipe):
    augmentation = {
        "yolo": mosaics,
        "ssd": SSDAugmentation(tiny_config(), 64),
        "exchange": lambda *given: exchange_boxes(mosaics(*given), "gaussian", given[2]),
    }[recipe]
    batches = batches_of(sampler_of(records, 128), augmentation, COUNTS)
    for plan in batches.stream(range(5)):
        both = (x(plan.painting, batches.pool.pixels) for x in (paint_at_once, paint_by_piece))
        assert (torch.sub(*both).abs() > 7).float().mean() < 0.002


def test_an_image_that_shrinks_much_does_not_alias(tmp_path):
    record = drawn(
        tmp_path / "a.png", (96, 96), *(([x, 0, x + 1, 96], 0, 255) for x in range(0, 96, 2))
    )

    def shrunk(first, draw, dice):
        return first.placed(torch.tensor(0.2), torch.zeros(1), torch.tensor(19))

    (sample,) = samples(batches_of(sampler_of({Domain.SOURCE: [record]}, 96), shrunk, {0: 1}))
    np.testing.assert_allclose(sample.image[:, 1:-1], 127.5, atol=2)


def test_an_unreadable_image_stays_a_plain_error(records, mosaics):
    records[Domain.TARGET][:] = [records[Domain.TARGET][0] | {"file_name": "gone.jpg"}]
    with pytest.raises(UserError, match=r"gone\.jpg"):
        samples(batches_of(sampler_of(records, 64), mosaics, COUNTS))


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


@pytest.mark.parametrize(
    ("hue", "saturation", "value"), [(0, 1, 0.5), (0, 0.3, 1), (0, 1.7, 1.4), (120, 0.5, 1.2)]
)
def test_colours_change_as_in_hsv(tmp_path, hue, saturation, value):
    def recipe(first, draw, dice):
        turn, *gains = torch.tensor([[hue], [0], [saturation], [value]]).float()
        return replace(first, colours=Colours(hue_turns(turn), *gains))

    pixels = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    pixels[0, :3] = [[0], [114], [255]]
    record = drawn(tmp_path / "a.png", (8, 8))
    Image.fromarray(pixels).save(record["file_name"])
    batches = batches_of(sampler_of({Domain.SOURCE: [record]}, 8), recipe, {Domain.SOURCE: 1})
    painting = next(batches.stream([0])).painting
    hsv = rgb_to_hsv(pixels / 255) * [1, saturation, value]
    hsv[..., 0] = (hsv[..., 0] + hue / 360) % 1
    for paint, tolerance in ((paint_at_once, 0.02), (paint_by_piece, 6)):  # a hue in one byte
        (image,) = paint(painting, batches.pool.pixels)
        np.testing.assert_allclose(image, 255 * hsv_to_rgb(hsv.clip(0, 1)), atol=tolerance)
