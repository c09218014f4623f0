"""Source objects are pure red and target objects pure green, so pixels tell what labels must."""

import numpy as np
import pytest

from asyfod.augmentation import DomainMixAugmentation
from asyfod.box_exchange import exchange_boxes
from fsda_core.data import Domain
from fsda_core.modeling import build_detector
from tests.collages import batches_of, drawn, sampler_of, samples, unchanged
from tests.helpers import tiny_config

RED, GREEN = (255, 0, 0), (0, 255, 0)


@pytest.fixture
def exchanged(tmp_path):
    """An image of two objects, before and after."""

    def both(mode, second=([40, 40, 64, 64], 0, GREEN), first=([0, 0, 32, 32], 0, RED), side=64):
        record = drawn(tmp_path / "two.png", (side, side), first, second)
        sampler = sampler_of({Domain.SOURCE: [record]}, side)
        recipes = unchanged, lambda images, _, dice: exchange_boxes(images, mode, dice)
        return [samples(batches_of(sampler, x, {Domain.SOURCE: 1}))[0] for x in recipes]

    return both


@pytest.fixture
def augment(tmp_path):
    records = {
        domain: [drawn(tmp_path / f"{domain}.png", (256, 192), ([60, 40, 160, 120], 0, colour))]
        for domain, colour in ((Domain.SOURCE, RED), (Domain.TARGET, GREEN))
    }

    def around_source_images(*overrides):
        settings = "INPUT.MAX_SIZE_TRAIN", 128, "INPUT.HSV_JITTER", (0, 0, 0), *overrides
        cfg = tiny_config("asyfod", "MODEL.CLASSES", ["a"], *settings)
        augmentation = DomainMixAugmentation(cfg, build_detector(cfg))
        counts = {Domain.SOURCE: 40, Domain.TARGET: 1}
        return samples(batches_of(sampler_of(records, 128), augmentation, counts))[:40]

    return around_source_images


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
def test_exchange_repaints_boxes_only(exchanged, mode):
    before, after = exchanged(mode)
    changed = (after.image != before.image).any(axis=2)
    assert changed[16, 16] and changed[52, 52]
    assert not changed[~before.image.any(axis=2)].any()
    assert (after.image[0, 0, 0] == 0) == (mode == "direct")
    np.testing.assert_array_equal(after.boxes, before.boxes)


@pytest.mark.parametrize(
    "second",
    [([40, 40, 64, 64], 1, GREEN), ([40, 0, 48, 64], 0, GREEN), ([16, 16, 40, 40], 0, GREEN)],
    ids=["other class", "other shape", "overlap"],
)
def test_unsuitable_pairs_are_not_exchanged(exchanged, second):
    before, after = exchanged("direct", second)
    np.testing.assert_array_equal(after.image, before.image)


def test_the_gaussian_of_a_40_pixel_box_at_size_640_spreads_4_pixels(exchanged):
    _, after = exchanged("gaussian", ([100, 0, 140, 40], 0, 255), ([0, 0, 40, 40], 0, 0), 640)
    profile = after.image[20, :40, 0]
    variance = np.average((np.arange(40) - 19.5) ** 2, weights=profile)
    assert np.sqrt(variance) == pytest.approx(4, abs=0.05)
