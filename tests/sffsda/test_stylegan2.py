from collections import Counter

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torchvision.transforms.functional import normalize

from fsda_core.data import load_dataset
from sffsda.imagenet_features import Standardize
from sffsda.stylegan2 import Discriminator, Gan, Generator
from sffsda.stylegan2.augmentation import AdaptiveAugmentation
from sffsda.stylegan2.losses import PathLengthPenalty, r1_penalty
from sffsda.stylegan2.real_images import RealImages
from sffsda.stylegan2.resampling import blur, upsample
from sffsda.stylegan2.trainer import GanTrainer
from tests.helpers import factory_config

TAPS = torch.tensor([1.0, 3, 3, 1], dtype=torch.float64)
KERNEL = (torch.outer(TAPS, TAPS) / 64)[None, None]


@pytest.mark.parametrize(
    "op", [lambda x: blur(x, 2), lambda x: blur(x, 1), lambda x: blur(x, 1, 2), upsample]
)
def test_the_filters_have_first_and_second_derivatives(op):
    x = torch.randn(1, 2, 4, 6, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(op, [x])
    assert torch.autograd.gradgradcheck(op, [x])


def test_upsampling_is_zeros_then_the_filter():
    x, spread = torch.randn(2, 1, 3, 3).double(), torch.zeros(2, 1, 6, 6).double()
    spread[..., ::2, ::2] = x
    torch.testing.assert_close(upsample(x), F.conv2d(F.pad(spread, (2, 1, 2, 1)), 4 * KERNEL))


def test_r1_of_a_linear_judge_is_half_its_squared_weights():
    weights = torch.randn(3, 8, 8)
    penalty = r1_penalty(lambda x: (x * weights).sum((1, 2, 3))[:, None], torch.randn(5, 3, 8, 8))
    torch.testing.assert_close(penalty, weights.square().sum() / 2)


def test_the_penalties_reach_the_first_layers():
    torch.manual_seed(0)
    generator, judge = Generator([8, 8], [8, 8, 4]), Discriminator([8, 8, 4])
    augmentation = AdaptiveAugmentation(1.0, 0)
    r1_penalty(lambda x: judge(augmentation(x)), torch.randn(6, 3, 16, 16)).backward()
    PathLengthPenalty()(generator, generator.latents(torch.randn(3, 8))).backward()
    assert judge.from_rgb.weight.grad.any()
    assert generator.constant.grad.any()


def test_augmentation_hits_the_share_of_images_that_it_should():
    torch.manual_seed(0)
    images = torch.randn(400, 3, 64, 64)
    assert AdaptiveAugmentation(0.0, 0)(images).equal(images)
    untouched = (AdaptiveAugmentation(0.2, 0)(images) == images).flatten(1).all(1).float().mean()
    assert untouched == pytest.approx(0.8**6, abs=0.06)  # three colours, two shifts and a cut-out


def test_augmentation_rises_with_an_overfitting_discriminator_and_falls_again():
    augmentation = AdaptiveAugmentation(0.0, ramp_images=100)
    for _ in range(5):
        augmentation.observe(torch.ones(10, 1))
    assert augmentation.probability == pytest.approx(0.5)
    for _ in range(5):
        augmentation.observe(-torch.ones(10, 1))
    assert augmentation.probability == 0


def test_real_images_get_a_letterboxed_generators_bars(scenes):
    gan, settings = Gan(Generator([8, 8], [4, 4, 4, 4]), margin=4), factory_config().SFFSDA.ADAPT
    batch = RealImages(load_dataset(scenes.shots), gan, settings, 0).batch(
        3, np.random.default_rng(0)
    )
    assert batch.shape == (3, 3, 32, 32)
    assert (batch[:, :, :4] == -1).all() and (batch[:, :, -4:] == -1).all()
    assert gan.cut(batch).min() > -0.5  # fog


def test_styles_are_mixed_as_often_as_asked_and_from_any_later_layer():
    torch.manual_seed(0)
    generator, settings = Generator([4, 4], [2, 2, 2]), factory_config().SFFSDA.ADAPT
    trainer = GanTrainer(settings, generator, Discriminator([2, 2, 2]), None)
    counts = Counter()
    for _ in range(400):
        draw = trainer.draw(1)
        own = torch.isclose(draw.latents(generator), generator.latents(draw.z), atol=1e-5)
        counts[tuple(own.all(2)[0].tolist())] += 1
    assert set(counts) == {(True,) * kept + (False,) * (6 - kept) for kept in range(1, 7)}
    assert counts[(True,) * 6] / 400 == pytest.approx(1 - settings.MIXING_PROB, abs=0.04)


def test_images_are_standardized_as_torchvision_does():
    images, mean, std = torch.rand(2, 3, 4, 4), [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
    torch.testing.assert_close(Standardize(mean, std)(2 * images - 1), normalize(images, mean, std))


def test_the_filter_has_its_taps_even_after_an_export():
    class Blur(torch.nn.Module):
        def forward(self, x):
            return blur(x, 3)

    impulse, taps = torch.ones(1, 11, 1, 1), torch.tensor([1.0, 3, 3, 1])
    torch.export.export(Blur(), (impulse,))
    assert blur(impulse, 3)[0, 5].tolist() == (taps[:, None] * taps / 64).tolist()
