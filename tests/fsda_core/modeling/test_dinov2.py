import json

import numpy as np
import pytest
import timm
import torch
from detectron2.engine import DefaultPredictor
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional as F
from torchvision.ops import box_iou, generalized_box_iou_loss

from asyfod import AsyFODTrainer
from fsda_core.checkpoint import load_config, save_checkpoint
from fsda_core.data import load_dataset
from fsda_core.data.images import read_image
from fsda_core.data.targets import Targets
from fsda_core.errors import UserError
from fsda_core.modeling import DINOv2Detector, build_detector
from fsda_core.modeling.dinov2.head import AnchorFreeHead
from fsda_core.modeling.dinov2.loss import detection_losses
from fsda_core.modeling.dinov2.pretrained import published_weights
from fsda_core.modeling.dinov2.transformer import Transformer
from tests.fsda_core.data.test_tiling import write_frames
from tests.helpers import (
    QUICK_FACTORY,
    TINY_DINOV2,
    TINY_DINOV2_SIZE,
    error_of,
    fsda,
    instances,
    same_weights,
    unavailable,
)


def config(*overrides):
    return AsyFODTrainer.load_config("", TINY_DINOV2, ["MODEL.CLASSES", ["a"], *overrides])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.15)])
def test_the_transformer_is_timms(dtype, tolerance):
    torch.manual_seed(0)
    options = {
        "img_size": 37 * 16,
        "embed_dim": 128,
        "depth": 4,
        "num_heads": 2,
        "init_values": 0.7,
    }
    theirs, ours = timm.models.VisionTransformer(**options), Transformer(128, 4)
    ours.blocks.load_state_dict(theirs.blocks.state_dict())
    ours.patches, ours.positions = theirs.patch_embed.proj, theirs.pos_embed
    ours.class_token = theirs.cls_token
    images = torch.randn(1, 3, 37 * 16, 37 * 16)
    with torch.no_grad():
        maps = theirs.forward_intermediates(images, intermediates_only=True)
        with torch.autocast("cpu", dtype, dtype != torch.float32):
            found = ours(images).float()
    expected = torch.cat([F.layer_norm(x.movedim(1, 3), (128,)).movedim(3, 1) for x in maps], 1)
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance)


def published_tokens(weights, image):
    """The last block's, by the published names and with patches of 14."""

    def layer(function, name, x, *shape, **options):
        return function(x, *shape, weights[f"{name}.weight"], weights[f"{name}.bias"], **options)

    x = layer(F.conv2d, "embeddings.patch_embeddings.projection", image, stride=14)
    first, grid = weights["embeddings.position_embeddings"][0].split([1, 37 * 37])
    x = x + F.interpolate(grid.T.reshape(1, -1, 37, 37), x.shape[2:], mode="bicubic")
    x = torch.cat([weights["embeddings.cls_token"][0] + first, x[0].flatten(1).T])
    for block in (f"encoder.layer.{index}" for index in range(12)):
        y = layer(F.layer_norm, f"{block}.norm1", x, (384,), eps=1e-6)
        q, k, v = (
            layer(F.linear, f"{block}.attention.attention.{part}", y).view(-1, 6, 64).movedim(1, 0)
            for part in ("query", "key", "value")
        )
        y = ((q @ k.mT / 8).softmax(2) @ v).movedim(0, 1).flatten(1)
        y = layer(F.linear, f"{block}.attention.output.dense", y)
        x = x + weights[f"{block}.layer_scale1.lambda1"] * y
        y = layer(F.layer_norm, f"{block}.norm2", x, (384,), eps=1e-6)
        y = layer(F.linear, f"{block}.mlp.fc2", F.gelu(layer(F.linear, f"{block}.mlp.fc1", y)))
        x = x + weights[f"{block}.layer_scale2.lambda1"] * y
    return F.layer_norm(x[1:], (384,))


@torch.no_grad()
def test_the_published_weights_give_the_published_tokens(scenes):
    try:
        (ours := Transformer(384, 12)).load_published(published_weights(384, 12)[0])
    except UserError:
        unavailable("needs to download DINOv2")
    weights = load_file(hf_hub_download("facebook/dinov2-small", "model.safetensors"))
    image = (
        torch.tensor(read_image(load_dataset(scenes.source).records[0])).permute(2, 0, 1) / 64 - 2
    )
    small, large = (
        F.interpolate(image[None], 10 * n, mode="bicubic", antialias=True) for n in (14, 16)
    )
    found = ours(large)[0, -384:].flatten(1).T
    assert F.cosine_similarity(found, published_tokens(weights, small)).mean() > 0.95


def test_the_losses_are_those_of_a_loop_over_boxes():
    torch.manual_seed(0)
    cells = AnchorFreeHead(8, 2)([torch.randn(2, 8, n, n) for n in (8, 4, 2)])
    boxes, classes = [[4, 8, 40, 44], [20, 20, 62, 56], [49.5, 1, 51, 3]], [0, 1, 1]
    found = detection_losses(cells, Targets.of([instances(boxes, classes), instances([])]))

    boxes, predicted, claims = torch.tensor(boxes), cells.boxes[0], {}
    iou = box_iou(boxes, predicted)
    alignment = cells.logits[0].sigmoid().T[classes] ** 0.5 * iou**6
    for index, box in enumerate(boxes):
        reach = ((box[2:] - box[:2]) / 2).clamp(min=4.01)
        inside = ((cells.centres - (box[:2] + box[2:]) / 2).abs() < reach).all(1).nonzero()[:, 0]
        for cell in inside[alignment[index, inside].argsort(descending=True)][:10].tolist():
            claims.setdefault(cell, []).append(index)
    owners = {cell: max(own, key=lambda i: iou[i, cell]) for cell, own in claims.items()}
    assert set(owners.values()) == {0, 1, 2}
    wanted, giou, bins = torch.zeros_like(cells.logits), 0, 0
    for cell, index in owners.items():
        own, box = [c for c in owners if owners[c] == index], boxes[index]
        quality = alignment[index, cell] / alignment[index, own].max().clamp(min=1e-20)
        wanted[0, cell, classes[index]] = (quality := (quality * iou[index, own].max()).item())
        giou += quality * generalized_box_iou_loss(predicted[cell], box)
        sides = (box - cells.centres[cell].repeat(2)) * torch.tensor([-1, -1, 1, 1])
        for side, at in enumerate((sides / cells.strides[cell]).clamp(min=0).tolist()):
            low, high = cells.bins[0, cell, side, int(at) : int(at) + 2]
            bins -= quality * low.lerp(high, at % 1) / 4
    scores = F.binary_cross_entropy_with_logits(cells.logits, wanted, reduction="sum")
    expected = torch.stack([scores, 5 * giou, bins]) / wanted.sum()
    torch.testing.assert_close(torch.stack(list(found.values())), expected, rtol=1e-3, atol=0)


def test_only_the_last_blocks_learn_and_ever_slower_downwards():
    detector = build_detector(cfg := config("MODEL.DINOV2.TRAINED_BLOCKS", 2))
    weights = [block.mlp.fc1.weight for block in detector.backbone.transformer.blocks]
    assert [weight.requires_grad for weight in weights] == [False, False, True, True]
    assert [detector.rate_factors(cfg)[x] for x in weights[2:]] == pytest.approx([0.04, 0.05])
    assert "MODEL.DINOV2.TRAINED_BLOCKS" not in DINOv2Detector.defaults(cfg, [])
    cfg.MODEL.DEVICE = "cuda"
    assert DINOv2Detector.defaults(cfg, [])["MODEL.DINOV2.TRAINED_BLOCKS"] == 4


@pytest.mark.parametrize("setting", [("MODEL.YOLO.SIZE", "s"), ("MODEL.TIMM.NAME", "resnet18")])
def test_a_yolo_key_names_the_earlier_start(scenes, tmp_path, setting):
    sets = "--source", scenes.source, "--shots", scenes.shots, "--out", tmp_path
    message = error_of("adapt", *sets, "--source-steps", 1, "--steps", 1, *setting)
    assert setting[0] in message and "--weights imagenet" in message


@pytest.fixture(scope="module")
def adapted(tmp_path_factory):
    """With no --weights and no --size, on white squares in frames that need tiles."""
    folder, sets = tmp_path_factory.mktemp("dinov2"), []
    for side, name in enumerate(("source", "shots", "test"), start=14):
        (folder / name).mkdir()
        sets += [f"--{name}", write_frames(folder / name, 1, (1100, 100), side)]
    steps = "--source-steps", 40, "--steps", 2, "SOLVER.IMS_PER_BATCH", 2, "SOLVER.BASE_LR", 0.004
    plain = "INPUT.HSV_JITTER", (0, 0, 0), "INPUT.SCALE_JITTER", 0.1
    fsda("adapt", *sets, "--out", folder / "out", *steps, *plain, *TINY_DINOV2_SIZE)
    return folder / "out"


def test_it_is_the_default_and_learns_in_tiles(adapted):
    cfg = load_config(adapted / "model_final.pth")
    assert (cfg.MODEL.META_ARCHITECTURE, cfg.INPUT.TILES.FRAME) == ("DINOv2Detector", 1100)
    assert json.loads((adapted / "results.json").read_text())["asyfod"]["AP50"] > 50
    assert "loss_align" in (adapted / "metrics.json").read_text()
    assert (
        len(DefaultPredictor(cfg)(np.zeros((50, 1100, 3), np.uint8))["instances"].image_size) == 2
    )


def test_a_run_resumes_to_the_same_weights_and_keeps_its_trained_depth(scenes, tmp_path, no_report):
    command = "adapt", "--source", scenes.source, "--shots", scenes.shots, "--out", tmp_path
    command += "--source-steps", 1, "--steps", 3, "--folds", 0, "--size", 64, "--resume"
    command += "SOLVER.IMS_PER_BATCH", 2, "SOLVER.CHECKPOINT_PERIOD", 2, *TINY_DINOV2_SIZE
    fsda(*command, "MODEL.DINOV2.TRAINED_BLOCKS", 1)
    unbroken = (tmp_path / "model_final.pth").rename(tmp_path / "unbroken.pth")
    (tmp_path / "last_checkpoint").write_text("model_0000001.pth")
    fsda(*command)
    assert same_weights(unbroken, tmp_path / "model_final.pth")
    assert load_config(unbroken).INPUT.MAX_SIZE_TEST == 64


def test_the_factory_adapts_it(scenes, tmp_path, no_report):
    cfg = config("MODEL.CLASSES", ["car"], "INPUT.MAX_SIZE_TRAIN", 64)
    detector = build_detector(cfg)
    detector.head.scores.bias.data.zero_()  # so that it finds something
    save_checkpoint(model := tmp_path / "model.pth", cfg, detector)
    fsda(
        *("factory", "run", "--detector", model, "--generator", "demo-generator"),
        *("--target", scenes.shots, "--labels", "twin", "--out", tmp_path / "out", *QUICK_FACTORY),
        *("SFFSDA.SYNTHESIS.SCORE_THRESH", 0.02, "SFFSDA.HEAD.STEPS", 10),
    )
    assert not same_weights(model, adapted := tmp_path / "out/model_final.pth")
    assert load_config(adapted).MODEL.META_ARCHITECTURE == "DINOv2Detector"
