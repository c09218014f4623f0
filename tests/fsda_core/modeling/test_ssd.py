import json
import math

import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from safetensors.torch import load_file
from torchvision.models import detection
from torchvision.ops import box_convert, box_iou

from fsda_core.checkpoint import load_config, load_detector, read_checkpoint, save_checkpoint
from fsda_core.data import Domain
from fsda_core.data.targets import Targets
from fsda_core.errors import UserError
from fsda_core.inference import detect_image
from fsda_core.modeling import build_detector
from fsda_core.modeling.ssd.augmentation import SSDAugmentation
from fsda_core.modeling.ssd.loss import multibox_loss
from sffsda import SFFSDATrainer
from sffsda.config import config_file
from tests.collages import batches_of, drawn, extent, sampler_of, samples
from tests.helpers import features_of, instances, shared, tiny_ssd_config, unavailable

CPU = ["MODEL.DEVICE", "cpu"]
MAP_SIDES = [38, 19, 10, 5, 3, 1]


def public_file(layout, folder, fill=torch.zeros):
    listing = json.loads(shared(f"fixtures/ssd/{layout}.json").read_text())
    state = {key: fill(shape) for key, shape in listing["state_dict"].items()}
    wrapper = listing["wrapper_key"]
    # In the format of the torch releases that wrote the published files.
    path = folder / "ssd.pth"
    torch.save({wrapper: state} if wrapper else state, path, _use_new_zipfile_serialization=False)
    return path, listing


@pytest.mark.parametrize(
    ("layout", "priors", "third_class"),
    [
        ("amdegroot_ssd300", "amdegroot_cxcywh", "bird"),
        ("lufficc_vgg_ssd300", "amdegroot_cxcywh", "bird"),
        ("torchvision_ssd300_vgg16", "torchvision_cxcywh", "car"),
        ("torchvision_ssdlite320_mobilenet_v3_large", None, "car"),
    ],
)
def test_public_layouts_load_whole_with_their_priors(layout, priors, third_class, tmp_path):
    numbers = iter(range(1, 1000))
    path, listing = public_file(layout, tmp_path, lambda s: torch.full(s, float(next(numbers))))
    detector = load_detector(path, CPU)
    assert len(detector.classes) == listing["num_classes"] - 1
    assert detector.classes[2] == third_class
    state = detector.state_dict()
    loaded = [
        t.flatten()[0] for k, t in state.items() if k not in ("backbone.mean", "backbone.std")
    ]
    assert sorted(loaded) == list(range(1, len(listing["state_dict"]) + 1))
    if priors:
        expected = load_file(shared("fixtures/ssd/priors.safetensors"))[priors]
        ours = box_convert(detector.priors(MAP_SIDES, 300), "xyxy", "cxcywh") / 300
        torch.testing.assert_close(ours, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("layout", ["amdegroot_ssd300", "lufficc_vgg_ssd300"])
def test_caffe_style_layers_keep_their_order(layout, tmp_path):
    numbers = iter(range(1000))
    path, _ = public_file(layout, tmp_path, lambda s: torch.full(s, float(next(numbers))))
    detector = load_detector(path, CPU)
    for part in (detector.backbone, *detector.head.children()):
        order = [t.flatten()[0] for k, t in part.named_parameters() if "scale" not in k]
        assert order == sorted(order)


def test_a_key_left_over_is_refused(tmp_path):
    path, _ = public_file("amdegroot_ssd300", tmp_path)
    torch.save(torch.load(path) | {"extras.8.weight": torch.zeros(1)}, path)
    with pytest.raises(UserError, match="unexpected"):
        load_detector(path, CPU)


@pytest.mark.parametrize("name", ["ssd300_vgg16", "ssdlite320_mobilenet_v3_large"])
def test_an_imported_ssd_gives_torchvisions_detections(name, tmp_path):
    torch.manual_seed(0)
    theirs = getattr(detection, name)(weights_backbone=None, num_classes=5)
    image = torch.rand(3, 12, 20).repeat_interleave(30, 1).repeat_interleave(25, 2).mul(255).byte()
    with torch.no_grad():
        # Statistics that keep the signal alive, or every prior would get one score.
        for norm in (m for m in theirs.modules() if isinstance(m, torch.nn.BatchNorm2d)):
            norm.momentum = 1.0
        if name.startswith("ssdlite"):
            theirs.head(list(theirs.backbone(torch.rand(4, 3, 320, 320) * 2 - 1).values()))
        (expected,) = theirs.eval()([image / 255])
    torch.save(theirs.state_dict(), path := tmp_path / "ssd.pth")
    found = detect_image(load_detector(path, CPU), image.permute(1, 2, 0).numpy())

    kept = (expected["boxes"][:, 2:] > expected["boxes"][:, :2]).all(
        1
    )  # Detectron2 drops empty ones
    assert len(expected["scores"][kept].unique()) > 50
    boxes, scores, labels = (expected[key][kept][:100] for key in ("boxes", "scores", "labels"))
    same = (box_iou(boxes, found.pred_boxes.tensor) > 0.995) & (
        labels[:, None] == found.pred_classes + 1
    )
    assert (same & ((scores[:, None] - found.scores).abs() < 1e-3)).any(1).all()
    assert abs(len(found) - kept.sum()) <= 2


def test_a_file_without_names_takes_them_from_the_config(tmp_path):
    theirs = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3)
    torch.save(
        {f"module.{k}": v for k, v in theirs.state_dict().items()}, path := tmp_path / "a.pth"
    )
    assert load_detector(path, CPU).classes == ["1", "2"]
    assert load_detector(path, [*CPU, "MODEL.CLASSES", ["cat", "dog"]]).classes == ["cat", "dog"]
    with pytest.raises(UserError, match="CLASSES must be 2 names"):
        load_detector(path, [*CPU, "MODEL.CLASSES", ["cat"]])


def test_the_loss_equals_a_loop_over_priors():
    torch.manual_seed(0)
    corners = 40 * torch.rand(60, 2)
    priors = torch.cat([corners, corners + 10 + 14 * torch.rand(60, 2)], 1)
    images = [
        instances([[5, 5, 25, 25], [30, 28, 50, 49], [0, 60, 2, 63]], [0, 2, 1]),
        instances([]),
    ]
    logits, deltas = torch.randn(2, 60, 4), torch.randn(2, 60, 4)
    box_loss, class_loss, positives = 0.0, 0.0, 0
    for image, scores, offsets in zip(images, logits.log_softmax(2), deltas, strict=True):
        overlaps = box_iou(image.gt_boxes.tensor, priors)
        owner = {
            p: int(overlaps[:, p].argmax()) for p in range(60) if (overlaps[:, p] >= 0.5).any()
        }
        owner |= {int(row.argmax()): box for box, row in enumerate(overlaps)}
        for prior, box in owner.items():
            (x, y, w, h), (px, py, pw, ph) = (
                box_convert(b, "xyxy", "cxcywh").tolist()
                for b in (image.gt_boxes.tensor[box], priors[prior])
            )
            coded = [
                (x - px) / pw / 0.1,
                (y - py) / ph / 0.1,
                math.log(w / pw) / 0.2,
                math.log(h / ph) / 0.2,
            ]
            for error in (offsets[prior] - torch.tensor(coded)).abs():
                box_loss += error - 0.5 if error > 1 else error**2 / 2
            class_loss -= scores[prior, image.gt_classes[box] + 1]
        negatives = sorted(scores[p, 0] for p in range(60) if p not in owner)
        class_loss -= sum(negatives[: 3 * max(len(owner), 1)])
        positives += len(owner)
    assert positives > 3
    losses = multibox_loss(logits, deltas, priors, Targets.of(images))
    torch.testing.assert_close(losses["loss_box"], box_loss / positives)
    torch.testing.assert_close(losses["loss_cls"], class_loss / positives)


def test_augmented_boxes_stay_on_their_objects(tmp_path):
    recipe, areas = SSDAugmentation(tiny_ssd_config("INPUT.SSD.DISTORT_COLOURS", False), 96), []
    objects = ([30, 20, 90, 70], 0, (255, 0, 0)), ([120, 60, 180, 110], 1, (0, 255, 0))
    sampler = sampler_of({Domain.SOURCE: [drawn(tmp_path / "a.png", (200, 120), *objects)]}, 200)
    for out in samples(batches_of(sampler, recipe, {Domain.SOURCE: 60})):
        assert out.image.shape == (96, 96, 3)
        for box, channel in zip(out.boxes, out.classes, strict=True):
            np.testing.assert_allclose(box, extent(out.image[..., channel] > 135), atol=1.01)
            areas.append(np.prod(box[2:] - box[:2]))
    assert len(areas) > 60
    assert max(areas) > 20 * min(areas)  # it zooms both in and out


def test_inherited_classes_keep_their_scores_and_a_new_one_is_silent():
    torch.manual_seed(0)
    old = build_detector(tiny_ssd_config("MODEL.CLASSES", ["a", "b"])).eval()
    for _, bias in old._by_output():
        bias.normal_()
    new = build_detector(tiny_ssd_config("MODEL.CLASSES", ["b", "c", "a"])).eval()
    new.inherit(old, [1, None, 0])
    inputs = [{"image": torch.randint(256, (3, 64, 64), dtype=torch.uint8)}]
    before, after = (
        d.head(d.head_inputs(features_of(d, inputs)))["cls_logits"].softmax(2) for d in (old, new)
    )
    torch.testing.assert_close(after[..., [0, 3, 1]], before, atol=0.01, rtol=0)


def test_a_saved_ssd_works_with_default_predictor(tmp_path):
    cfg = tiny_ssd_config("MODEL.CLASSES", ["a", "b"], "MODEL.SSD.SCORE_THRESH_TEST", 0.001)
    detector = build_detector(cfg).eval()
    save_checkpoint(path := tmp_path / "model.pth", cfg, detector)
    image = np.random.default_rng(0).integers(256, size=(90, 150, 3), dtype=np.uint8)
    expected = detect_image(detector, image)
    found = DefaultPredictor(load_config(path, CPU))(image[..., ::-1].copy())["instances"]
    assert len(expected) > 0
    torch.testing.assert_close(found.pred_boxes.tensor, expected.pred_boxes.tensor)
    assert not any(key.startswith("MODEL.YOLO") for key in read_checkpoint(path).settings)


def test_ssd300_starts_from_imagenet_and_takes_a_step():
    cfg = SFFSDATrainer.load_config(config_file("ssd300-vgg16"), [*CPU, "MODEL.CLASSES", ["a"]])
    detector = build_detector(cfg)
    try:
        detector.backbone.load_pretrained()
    except UserError as error:
        unavailable(str(error))
    assert len(detector.backbone.pretrained_parameters()) == 2 * 13
    image = torch.randint(256, (3, 300, 300), dtype=torch.uint8)
    losses = detector(
        [{"image": image, "instances": instances([[40, 50, 200, 220]], size=(300, 300))}]
    )
    assert all(0 < loss < 50 for loss in losses.values())
