import math

import numpy as np
import pytest
import scipy.linalg
import torch
from PIL import Image

from fsda_core.data import load_dataset
from fsda_core.errors import UserError
from sffsda import Gan, Guidance, adapt_generator, load_config, load_gan, measure, pretrain
from sffsda.config import config_file
from sffsda.metrics import cluster_diversity, frechet_distance
from sffsda.restyling.colours import layout_loss, match_colours
from sffsda.restyling.direction import Clip, DirectionLoss
from sffsda.restyling.distance import consistency_layers, distance_consistency
from sffsda.restyling.texture import TextureLoss
from sffsda.restyling.trainer import RestylingTrainer, freeze_coarse_layers
from sffsda.stylegan2 import Generator
from sffsda.stylegan2.generator import normalize_latents
from sffsda.stylegan2.real_images import RealImages
from sffsda.stylegan2.trainer import GanTrainer
from tests.helpers import QUICK_FACTORY, factory_config, unavailable

SMALL = ("SFFSDA.PRETRAIN.SIZE", 16, "SFFSDA.PRETRAIN.MAX_CHANNELS", 8)
SHORT = ("SFFSDA.PRETRAIN.STEPS", 8, "SFFSDA.PRETRAIN.AUTOENCODER.REDRAW_STEPS", 4)


def changed(before, after):
    old, new = before.state_dict(), after.state_dict()
    return {key for key in old if not old[key].equal(new[key])}


def test_distance_consistency_equals_a_loop():
    torch.manual_seed(0)
    original, adapted = ([torch.randn(4, 2, side, side) for side in (2, 3)] for _ in range(2))
    layers, total = [1, 0, 0, 1], 0.0
    for i, layer in enumerate(layers):
        p, q = (
            torch.stack(
                [
                    torch.cosine_similarity(x[i].flatten(), x[j].flatten(), 0)
                    for j in range(4)
                    if j != i
                ]
            ).softmax(0)
            for x in (original[layer], adapted[layer])
        )
        total += (p * (p / q).log()).sum()
    found = distance_consistency(original, adapted, torch.tensor(layers))
    torch.testing.assert_close(found, total / 12)


def test_the_schedule_goes_from_deep_to_shallow_layers_and_skips_frozen_ones():
    assert consistency_layers(13, frozen=0, progress=0.1) == range(6, 13)
    assert consistency_layers(13, frozen=0, progress=0.9) == range(1, 9)
    assert consistency_layers(13, frozen=5, progress=0.9) == range(5, 9)
    assert consistency_layers(9, frozen=8, progress=0.9) == range(8, 9)


@pytest.mark.parametrize(
    ("blocks", "setting", "side"), [(7, -1, 32), (5, -1, 16), (5, 1, 8), (5, 0, 4)]
)
def test_freezing_trains_from_the_expected_side_up(blocks, setting, side):
    generator = Generator([4, 4], [2] * blocks)
    freeze_coarse_layers(generator, setting)
    assert all(layer.weight.requires_grad == (layer.side >= side) for layer in generator.layers)
    assert [x.weight.requires_grad for x in generator.to_rgb] == [
        4 << b >= side for b in range(blocks)
    ]
    assert generator.mapping[0].weight.requires_grad == (setting == 0)


def test_the_papers_recipe_changes_only_fine_layers_and_the_discriminators_last(scenes, tmp_path):
    cfg, start = (
        load_config(None, QUICK_FACTORY, config_file("factory-paper")),
        load_gan("demo-generator"),
    )
    adapted = load_gan(adapt_generator(cfg, start, Guidance.load(scenes.shots), tmp_path))
    parts = {".".join(key.split(".")[:2]) for key in changed(start.generator, adapted.generator)}
    assert parts == {*(f"layers.{i}" for i in range(3, 9)), *(f"to_rgb.{i}" for i in range(2, 5))}
    assert changed(start.discriminator, adapted.discriminator) == {"logit.weight", "logit.bias"}
    assert adapted.twin.fingerprint() == start.fingerprint()


def test_matched_colours_have_the_targets_mean_and_covariance():
    torch.manual_seed(0)
    generator, z = load_gan("demo-generator").generator, torch.randn(16, 32)
    mixed = torch.einsum("oc,nchw->nohw", 0.3 * torch.randn(3, 3), torch.randn(4, 3, 32, 32))
    targets, before = mixed + torch.tensor([0.5, -0.2, 0.1]).view(3, 1, 1), generator(z)
    transport = match_colours(generator, before, targets)
    after, wanted = (x.transpose(0, 1).flatten(1) for x in (generator(z), targets))
    torch.testing.assert_close(after.mean(1), wanted.mean(1), atol=1e-4, rtol=0)
    torch.testing.assert_close(after.cov(), wanted.cov(), atol=0.005, rtol=0.03)
    assert layout_loss(torch.einsum("oc,nchw->nohw", transport, before), generator(z)) < 1e-4


def test_the_layout_loss_ignores_tint_and_contrast_but_not_a_move():
    images = torch.zeros(1, 3, 32, 32)
    images[..., 4:12, 4:12] = 1
    assert layout_loss(images, 0.2 * images + torch.rand(3, 1, 1)) < 1e-5
    assert layout_loss(images, images.roll(8, 3)) > 1


def test_the_texture_loss_tells_looks_apart_and_the_metrics_name_their_network(
    scenes, adapted_file
):
    gan, cfg = load_gan(adapted_file), factory_config(None, "SFFSDA.METRICS.SAMPLES", 16)
    foggy, clear = (
        RealImages(load_dataset(data), gan, cfg.SFFSDA.ADAPT, 9)
        for data in (scenes.shots, scenes.test)
    )
    rng = np.random.default_rng(0)
    try:
        loss = TextureLoss(cfg.SFFSDA.ADAPT.TEXTURE_NETWORK, targets := foggy.batch(16, rng))
        metrics = measure(cfg, gan, Guidance.load(scenes.shots))
    except UserError as error:
        unavailable(str(error))
    assert loss(targets) == 0 < 3 * loss(foggy.batch(16, rng)) < loss(clear.batch(16, rng))
    assert list(metrics) == ["Fréchet distance", "diversity"]
    for entry in metrics.values():
        assert (entry["network"], entry["samples"]) == ("resnet18.a1_in1k", 16)
        assert 0 < entry["original"] != entry["adapted"] > 0


def test_restyling_again_keeps_the_first_twins(adapted_file, scenes, tmp_path):
    cfg = factory_config(None, "SFFSDA.ADAPT.STEPS", 2)
    again = load_gan(
        adapt_generator(cfg, load_gan(adapted_file), Guidance.load(scenes.test), tmp_path)
    )
    assert again.twin.fingerprint() == load_gan("demo-generator").fingerprint()


def test_anchor_steps_are_judged_whole_and_the_others_by_patches(scenes):
    gan, settings = load_gan("demo-generator"), factory_config().SFFSDA.ADAPT
    reals = RealImages(load_dataset(scenes.shots), gan, settings, 0)
    trainer = RestylingTrainer(settings, 0, gan, reals, [])
    seen = []
    trainer.generator.mapping.register_forward_pre_hook(lambda _, z: seen.append(z[0]))
    trainer.discriminator.patch_head.register_forward_hook(lambda *_: seen.append("patches"))
    anchors = normalize_latents(trainer.anchors)
    for number, near in enumerate([True, False] * 2):  # two of warm-up, and two with the generator
        seen.clear()
        trainer.step(number, np.random.default_rng(0))
        z, *patches = seen
        distances, nearest = torch.cdist(z, anchors).min(1)
        assert (distances < 0.2 * math.sqrt(z.shape[1])).all() == near != bool(patches)
        assert not near or len(nearest.unique()) == len(anchors)


def test_a_missing_discriminator_is_announced_warmed_up_and_not_frozen(scenes, tmp_path, caplog):
    cfg = factory_config(None, "SFFSDA.ADAPT.STEPS", 1, "SFFSDA.ADAPT.FREEZE_DISCRIMINATOR", True)
    gan = Gan(load_gan("demo-generator").generator)
    adapted = load_gan(adapt_generator(cfg, gan, Guidance.load(scenes.shots), tmp_path))
    assert "has no discriminator" in caplog.text
    assert adapted.discriminator.from_rgb.bias.any()
    state = torch.load(tmp_path / "training.pth")
    assert state["generator_optimizer"]["state"][0]["step"] < state["steps"] == 3


def test_a_loss_that_is_not_finite_names_its_step_and_images_and_saves_nothing(scenes, tmp_path):
    cfg = factory_config(None, "SFFSDA.ADAPT.LR", 1e30)
    with pytest.raises(UserError, match=r"not finite at step 1, on .*shots/000\d.jpg.*LR"):
        adapt_generator(cfg, load_gan("demo-generator"), Guidance.load(scenes.shots), tmp_path)
    assert not list(tmp_path.glob("*.pth"))


@pytest.mark.parametrize(("autoencoder", "stop"), [(True, 2), (True, 6), (False, 4)])
def test_a_resumed_pretraining_equals_an_unbroken_one(
    autoencoder, stop, scenes, tmp_path, monkeypatch
):
    cfg = factory_config(None, *SMALL, *SHORT, "SFFSDA.PRETRAIN.AUTOENCODER.ENABLED", autoencoder)
    cfg.SFFSDA.PRETRAIN.CHECKPOINT_PERIOD = 2
    try:
        whole = load_gan(pretrain(cfg, scenes.source, tmp_path / "whole"))
    except UserError as error:
        unavailable(str(error))
    batch = GanTrainer.real_batch
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            GanTrainer, "real_batch", lambda t, n, r: batch(t, n, r) if n <= stop else 1 / 0
        )
        pretrain(cfg, scenes.source, tmp_path / "broken")
    with pytest.raises(UserError, match="--resume"):
        pretrain(cfg, scenes.source, tmp_path / "broken")
    with pytest.raises(UserError, match="differs in images"):
        pretrain(cfg, scenes.shots, tmp_path / "broken", resume=True)
    resumed = load_gan(pretrain(cfg, scenes.source, tmp_path / "broken", resume=True))
    assert resumed.identity() == whole.identity()
    assert len(list((tmp_path / "broken" / "samples").iterdir())) == 4
    cfg.SFFSDA.PRETRAIN.STEPS = 5
    with pytest.raises(UserError, match="has done 8 steps"):
        pretrain(cfg, scenes.source, tmp_path / "broken", resume=True)


@pytest.mark.parametrize(
    ("size", "crop_scale", "margin"),
    [((64, 48), (1.0, 1.0), 2), ((64, 48), (0.5, 1.0), 0), ((48, 64), (1.0, 1.0), 0)],
)
def test_a_generator_of_whole_wide_images_has_their_shape(size, crop_scale, margin, tmp_path):
    Image.new("RGB", size).save(tmp_path / "a.png")
    cfg = factory_config(None, *SMALL, "SFFSDA.PRETRAIN.STEPS", 1)
    cfg.SFFSDA.PRETRAIN.AUTOENCODER.ENABLED, cfg.SFFSDA.PRETRAIN.CROP_SCALE = False, crop_scale
    gan = load_gan(pretrain(cfg, tmp_path / "a.png", tmp_path / "out"))
    assert next(gan.render(gan.latents(1, 0), 1.0)).shape == (16 - 2 * margin, 16, 3)


@pytest.mark.parametrize(
    "phrases", [("photo", None), (None, "comic"), ("Photo", "photo "), ("", "a")]
)
def test_text_guidance_needs_two_different_phrases(phrases):
    with pytest.raises(UserError, match="two different phrases"):
        Guidance.load(None, *phrases)


def test_a_clip_name_is_never_a_path_or_a_repository(tmp_path):
    for name in (f"ViT-B-32/{tmp_path}", "hf-hub:someone/model"):
        with pytest.raises(UserError, match="not among"):
            Clip(name)


def test_real_clip_guides_a_generator_by_text_alone(tmp_path):
    cfg = factory_config(None, "SFFSDA.ADAPT.STEPS", 6, "SFFSDA.ADAPT.LR", 0.005)
    try:
        clip = Clip(cfg.SFFSDA.ADAPT.CLIP_MODELS[0])
    except UserError as error:
        unavailable(str(error))
    red, blue = (
        torch.tensor(rgb).view(1, 3, 1, 1).expand(1, 3, 8, 8)
        for rgb in ([1.0, -1, -1], [-1.0, -1, 1])
    )
    loss = DirectionLoss(clip, "red", "blue")
    assert loss(red, blue) < 0.9 < loss(red, red) < 1.1 < loss(blue, red)

    guidance = Guidance.load(None, "drawing", "fire")
    gan = load_gan(adapt_generator(cfg, load_gan("demo-generator"), guidance, tmp_path))
    cfg.SFFSDA.METRICS.SAMPLES = 8
    similarity = measure(cfg, gan, guidance)["CLIP similarity"]
    assert similarity["adapted"] > similarity["original"]
    assert (similarity["network"], similarity["samples"]) == ("ViT-B-32-quickgelu/openai", 8)


@pytest.mark.parametrize("count", [5, 40])
def test_the_frechet_distance_equals_scipys(count):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(count, 8)), 0.5 + rng.normal(size=(count + 3, 8)) @ rng.random((8, 8))
    first, second = np.cov(a.T), np.cov(b.T)
    root = np.sqrt(scipy.linalg.eigvals(first @ second).real.clip(min=0)).sum()
    expected = ((a.mean(0) - b.mean(0)) ** 2).sum() + np.trace(first + second) - 2 * root
    assert frechet_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(expected, rel=1e-5)


def test_diversity_is_zero_for_copies_and_the_cosine_distance_for_a_pair():
    targets = torch.eye(3)
    assert cluster_diversity(targets.repeat(4, 1), targets) == 0
    samples = torch.tensor([[2.0, 1, 0], [2, 0, 1], [0, 1, 0]])
    assert cluster_diversity(samples, targets) == pytest.approx(1 - 4 / 5)
