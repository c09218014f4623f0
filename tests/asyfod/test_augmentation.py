"""Source objects are pure red and target objects pure green, so pixels tell what labels must."""

from unittest import mock

import numpy as np
import pytest
from PIL import Image

from asyfod.augmentation import DomainMixAugmentation
from asyfod.box_exchange import exchange_boxes
from fsda_core.data import Domain, Sample
from fsda_core.data.dataset import annotation
from fsda_core.data.pool import ImagePool
from tests.helpers import tiny_config


def two_objects(second_box=(40, 40, 64, 64), classes=(0, 0)):
    image, boxes = np.zeros((64, 64, 3), np.uint8), np.array([(0, 0, 32, 32), second_box], float)
    for domain, (x0, y0, x1, y1) in enumerate(boxes.astype(int)):
        image[y0:y1, x0:x1] = 255 * np.eye(3)[domain]
    return Sample(image, boxes, np.array(classes), np.array([0, 1]))


@pytest.fixture
def augment(tmp_path):
    records = {}
    for domain in (Domain.SOURCE, Domain.TARGET):
        pixels = np.zeros((192, 256, 3), np.uint8)
        pixels[40:120, 60:160, domain] = 255
        Image.fromarray(pixels).save(file := tmp_path / f"{domain.name}.png")
        boxes = [annotation([60, 40, 160, 120], 0)]
        records[domain] = [{"file_name": file, "width": 256, "height": 192, "annotations": boxes}]

    def samples(*overrides):
        pool = ImagePool(records, 128, 0)
        cfg = tiny_config(
            "asyfod", "INPUT.MAX_SIZE_TRAIN", 128, "INPUT.HSV_JITTER", (0, 0, 0), *overrides
        )
        augmentation, first = DomainMixAugmentation(cfg, pool), pool.get(Domain.SOURCE, 0)
        return [augmentation(first, Domain.SOURCE, np.random.default_rng(i)) for i in range(40)]

    return samples


@pytest.mark.parametrize("flip", ["horizontal", "vertical"])
@pytest.mark.parametrize("exchange", ["none", "direct"])
def test_boxes_fit_their_objects_and_keep_their_domain(augment, exchange, flip):
    domains = set()
    for sample in augment(
        "INPUT.MIXUP_PROB", 0, "INPUT.BOX_EXCHANGE", exchange, "INPUT.RANDOM_FLIP", flip
    ):
        assert sample.image.shape == (128, 128, 3)
        for box, domain in zip(sample.boxes, sample.domains, strict=True):
            x0, y0, x1, y1 = box.round().astype(int)
            painted = sample.image[..., domain] > 127
            around = painted[max(y0 - 3, 0) : y1 + 3, max(x0 - 3, 0) : x1 + 3]
            assert painted[y0 + 1 : y1 - 1, x0 + 1 : x1 - 1].all()
            assert abs(around.any(0).sum() - (box[2] - box[0])) < 1.5
            assert abs(around.any(1).sum() - (box[3] - box[1])) < 1.5
            domains.add(domain)
    assert domains == {Domain.SOURCE, Domain.TARGET}


def test_reallocation_keeps_both_images_boxes_with_their_domains(augment):
    for sample in augment(
        "INPUT.MIXUP_PROB", 1, "INPUT.MOSAIC_PROB", 0, "INPUT.CROSS_DOMAIN_PROB", 1
    ):
        assert sample.domains.tolist() == [Domain.SOURCE, Domain.TARGET]
        for (x0, y0, x1, y1), domain in zip(sample.boxes, sample.domains, strict=True):
            pixel = sample.image[int((y0 + y1) / 2), int((x0 + x1) / 2)]
            assert pixel[domain] > pixel[2]


def test_crowded_scenes_are_not_blended(augment):
    plain = augment("INPUT.MIXUP_PROB", 0)
    limited = augment("INPUT.MIXUP_PROB", 1, "INPUT.MIXUP_MAX_BOXES", 2)
    blended = [len(b.boxes) > len(a.boxes) for a, b in zip(plain, limited, strict=True)]
    crowded = [len(sample.boxes) > 2 for sample in plain]
    assert any(blended) and any(crowded)
    assert not any(map(min, blended, crowded))


@pytest.mark.parametrize(
    ("overrides", "most_boxes"),
    [
        (("INPUT.STRONG_AUGMENTATION", False), 1),
        (("DATASETS.PSEUDO_LABELS.ENABLED", True, "DATASETS.PSEUDO_LABELS.SUPERVISED", False), 8),
    ],
)
def test_weak_augmentation_and_unsupervised_shots_do_not_mix_domains(
    augment, overrides, most_boxes
):
    samples = augment(*overrides)
    assert not any(sample.domains.any() for sample in samples)
    assert max(len(sample.boxes) for sample in samples) <= most_boxes


@pytest.mark.parametrize("mode", ["direct", "gaussian", "mixture"])
def test_exchange_repaints_boxes_only(mode):
    before = two_objects()
    after = exchange_boxes(before, mode, np.random.default_rng(0))
    changed = (after.image != before.image).any(axis=2)
    assert changed[16, 16] and changed[52, 52]
    assert not changed[~before.image.any(axis=2)].any()
    assert (after.image[0, 0, 0] == 0) == (mode == "direct")
    np.testing.assert_array_equal(after.boxes, before.boxes)


@pytest.mark.parametrize(
    "sample",
    [two_objects(classes=(0, 1)), two_objects((40, 0, 48, 64)), two_objects((16, 16, 40, 40))],
    ids=["other class", "other shape", "overlap"],
)
def test_unsuitable_pairs_are_not_exchanged(sample):
    after = exchange_boxes(sample, "direct", np.random.default_rng(0))
    np.testing.assert_array_equal(after.image, sample.image)


def test_the_gaussian_of_a_40_pixel_box_at_size_640_spreads_4_pixels():
    image = np.zeros((1280, 1280, 3), np.uint8)
    image[:40, 100:140] = 255
    boxes = np.array([[0, 0, 40, 40], [100, 0, 140, 40]], float)
    with mock.patch("asyfod.box_exchange._draw_pairs", return_value=np.array([[0, 1]])):
        after = exchange_boxes(Sample(image, boxes, np.zeros(2), np.arange(2)), "gaussian", None)
    profile = after.image[20, :40, 0]
    variance = np.average((np.arange(40) - 19.5) ** 2, weights=profile)
    assert np.sqrt(variance) == pytest.approx(4, abs=0.05)
