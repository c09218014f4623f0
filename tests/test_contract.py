"""What every detector owes the rest of fsda."""

import json
import re

import numpy as np
import onnxruntime
import pytest
import torch
from detectron2.utils.events import EventStorage
from PIL import Image
from torch.nn import functional as F
from torchvision.ops import box_iou

import tests.toy_detector  # noqa: F401  (registers it)
from asyfod import AsyFODTrainer
from fsda_core.checkpoint import load_config, load_detector, save_checkpoint
from fsda_core.data import Domain
from fsda_core.data.targets import Targets
from fsda_core.engine import Predictor
from fsda_core.inference import detect_image
from fsda_core.modeling import build_detector
from tests.collages import batches_of, drawn, sampler_of, samples
from tests.fsda_core.data.test_tiling import squares, write_frames
from tests.helpers import ROOT, TINY_BATCH, TINY_DINOV2, TINY_MODEL, TINY_RCNN, fsda, instances

RCNN = ROOT / "projects/AsyFOD/configs/faster-rcnn.yaml"
ALIVE = ["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0, "MODEL.RETINANET.SCORE_THRESH_TEST", 0.0]
FLOAT32 = ["SOLVER.PRECISION", "float32"]
RETINANET = [
    *("MODEL.META_ARCHITECTURE", "RetinaNet", "MODEL.RETINANET.NUM_CONVS", 1),
    *("MODEL.RETINANET.IN_FEATURES", ["p2", "p3", "p4", "p5", "p6"]),
]
CONFIGS = {
    "YOLOv5": ("", TINY_MODEL),
    "DINOv2": ("", [*TINY_DINOV2, *FLOAT32]),
    "SSD": (
        "",
        [
            *("MODEL.META_ARCHITECTURE", "SSD", "MODEL.BACKBONE.NAME", "build_ssd_timm_backbone"),
            *("INPUT.MIN_SIZE_TEST", 0, "MODEL.TIMM.NAME", "mobilenetv4_conv_small_050"),
            *("MODEL.SSD.SCORE_THRESH_TEST", 0.0),
        ],
    ),
    "Faster R-CNN": (RCNN, [*TINY_RCNN, *ALIVE, "MODEL.RPN.POST_NMS_TOPK_TEST", 10]),
    "RetinaNet": (RCNN, [*TINY_RCNN, *ALIVE, *RETINANET]),
    "toy": ("", ["MODEL.META_ARCHITECTURE", "Toy"]),
}
BOXES = [[4, 8, 30, 40], [34, 20, 62, 56]]
IMAGES = 255 * torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))


@pytest.fixture(params=CONFIGS)
def build(request):
    def detector(classes=("a", "b"), *overrides):
        file, settings = CONFIGS[request.param]
        own = ["MODEL.CLASSES", list(classes), "MODEL.DEVICE", "cpu", *overrides]
        build.cfg = cfg = AsyFODTrainer.load_config(file, settings, TINY_BATCH, own)
        torch.manual_seed(0)
        built = build_detector(cfg)
        norms = [x for x in built.modules() if isinstance(x, torch.nn.BatchNorm2d)]
        for norm in norms:  # statistics that keep the signal alive, and do not tie the images
            norm.momentum = 1.0
        with torch.no_grad():
            built.head_inputs(built.features(IMAGES))
        for norm in norms:
            norm.eval()
        return built

    build = detector
    with EventStorage():
        yield build


def targets(**fields):
    return Targets.of([instances(BOXES, [0, 1]), instances(BOXES[:1])])._replace(**fields)


def losses(detector, given, images=IMAGES):
    torch.manual_seed(0)
    return detector.losses(detector.features(images), given)


def taught(detector, given, task=""):
    """For each image, whether the losses with `task` in their names have a gradient on it."""
    found = losses(detector, given, images := IMAGES.clone().requires_grad_())
    total = sum(loss for name, loss in found.items() if task in name)
    (gradient,) = torch.autograd.grad(total, images)
    assert gradient.isfinite().all()
    return (gradient.flatten(1).abs().amax(1) > 1e-12).tolist()


def test_features_have_their_stated_shapes_and_decode_to_boxes_and_scores(build):
    detector = build().eval()
    features = detector.features(IMAGES.byte())
    for name, shape in detector.feature_shapes().items():
        assert features[name].shape[:3] == (2, shape.channels, -(-64 // shape.stride))
    boxes, scores = detector.decode(features, (64, 64))
    assert boxes.shape == (*scores.shape[:2], 4) and scores.shape[::2] == (2, 2)
    assert (boxes[..., 2:] >= boxes[..., :2]).all() and 0 <= scores.min() < scores.max() <= 1


def test_padding_changes_no_loss_and_detectron2s_inputs_give_the_same(build):
    detector, plain = build(), targets()
    per_box = ("classes", "valid", "domains", "model_labelled", "class_weights", "box_weights")
    padded = plain._replace(
        boxes=F.pad(plain.boxes, (0, 0, 0, 5)),
        ignored=torch.zeros(2, 3, 4),
        ignored_classes=torch.ones(2, 3, 2, dtype=torch.bool),
        **{name: F.pad(getattr(plain, name), (0, 5)) for name in per_box},
    )
    expected = losses(detector, plain)
    assert all(name.startswith("loss") and loss > 0 for name, loss in expected.items())
    torch.testing.assert_close(losses(build(), padded), expected)
    inputs = [{"image": x, "instances": y} for x, y in zip(IMAGES, plain.instances(), strict=True)]
    detector = build()
    torch.manual_seed(0)
    torch.testing.assert_close(detector(inputs), expected, rtol=1e-3, atol=1e-5)


def test_an_image_or_a_box_of_no_weight_teaches_nothing(build):
    detector = build()
    assert taught(detector, targets()) == taught(detector, targets(), "box") == [True, True]
    assert taught(detector, targets(image_weights=torch.tensor([0.0, 1]))) == [False, True]
    weights = torch.tensor([[1.0, 1], [0, 0]])
    assert taught(detector, targets(box_weights=weights), "box") == [True, False]


def test_an_ignored_region_is_not_background_and_nor_is_a_masked_box(build):
    detector, region = build(), torch.tensor([[[-999.0, -999, 999, 999]], [[0, 0, 0, 0]]])
    ignored = {"ignored": region, "ignored_classes": torch.ones(2, 1, 2, dtype=torch.bool)}
    empty = Targets.of([instances([]), instances([])])
    assert taught(detector, empty) == [True, True]
    assert taught(detector, empty._replace(**ignored)) == [False, True]
    masked = targets(class_weights=torch.tensor([[0.0, 0], [1, 1]]), **ignored)
    assert taught(detector, masked, "loss_cls") == [False, True]
    assert taught(detector, targets(**ignored), "loss_cls") == [True, True]


def test_classes_keep_their_outputs_when_they_move_or_others_join(build):
    old, new = build(("a", "b")).eval(), build(("b", "c", "a")).eval()
    with torch.no_grad():
        for parameter in old.class_rows():
            parameter.add_(0.1 * torch.randn_like(parameter))
    new.inherit(old, [1, None, 0])
    pairs = zip(old.class_rows().items(), new.class_rows().items(), strict=True)
    for (before, old_rows), (after, new_rows) in pairs:
        for origin, index in ((-1, -1), (0, 2), (1, 0)):
            assert torch.equal(before[old_rows == origin], after[new_rows == index])
    # The rows are those of the classes that they are said to be.
    with torch.no_grad():
        before = new.decode(new.features(IMAGES), (64, 64))[1].sum((0, 1))
        for parameter, rows in new.class_rows().items():
            parameter[rows == 2] += 3 * (parameter.ndim == 1)
        after = new.decode(new.features(IMAGES), (64, 64))[1].sum((0, 1))
    assert (after > before).tolist() == [False, False, True]


def test_a_checkpoint_gives_the_same_detections(build, tmp_path):
    detector, image = build().eval(), IMAGES[0].byte()
    save_checkpoint(tmp_path / "model.pth", build.cfg, detector)
    expected, found = (
        detect_image(x, image) for x in (detector, load_detector(tmp_path / "model.pth", FLOAT32))
    )
    assert len(expected) and torch.equal(found.pred_boxes.tensor, expected.pred_boxes.tensor)


def test_its_recipe_keeps_boxes_on_their_objects(build, tmp_path):
    plain = "INPUT.HSV_JITTER", (0, 0, 0), "INPUT.SSD.DISTORT_COLOURS", False
    recipe = build(("a",), *plain).recipe(build.cfg)
    record = drawn(tmp_path / "a.png", (160, 100), ([20, 30, 90, 80], 0, 255))
    sampler = sampler_of({Domain.SOURCE: [record]}, recipe.side)
    found = samples(batches_of(sampler, recipe.augmentation, {Domain.SOURCE: 12}))
    assert sum(len(sample.boxes) for sample in found) > 8
    for sample in found:
        for x0, y0, x1, y1 in sample.boxes.round().astype(int):
            assert (sample.image[y0 + 1 : y1 - 1, x0 + 1 : x1 - 1] > 200).all()


def test_a_detector_from_outside_adapts_tiles_predicts_and_exports(tmp_path):
    sets = {}
    for side, name in enumerate(("source", "shots", "test"), start=14):
        (tmp_path / name).mkdir()
        sets[f"--{name}"] = write_frames(tmp_path / name, 2, (400, 200), side)
    fsda(
        *("adapt", *(x for pair in sets.items() for x in pair), "--out", out := tmp_path / "run"),
        *("--source-steps", 120, "--steps", 5, "--size", 64, "SOLVER.IMS_PER_BATCH", 4),
        *("MODEL.META_ARCHITECTURE", "Toy", "SOLVER.UNTRAINED_LR_FACTOR", 15),
    )
    assert json.loads((out / "results.json").read_text())["asyfod"]["AP50"] > 50
    assert "loss_align" in (out / "metrics.json").read_text()
    model = out / "model_final.pth"
    assert load_config(model).INPUT.TILES.FRAME == 400

    image, truth = squares(700, 300, 15, seed=7)
    Image.fromarray(image).save(tmp_path / "frame.png")
    fsda("predict", model, tmp_path / "frame.png", "--out", tmp_path / "found", "--threshold", 0.5)
    expected = Predictor(model, 0.5)(image).pred_boxes.tensor
    assert len(json.loads((tmp_path / "found/predictions.json").read_text())) == len(expected)
    assert (box_iou(torch.tensor(truth), expected).amax(1) > 0.5).float().mean() > 0.8
    fsda("export", model, tmp_path / "toy.onnx", "--threshold", 0.5)
    boxes, _, _ = onnxruntime.InferenceSession(tmp_path / "toy.onnx").run(None, {"image": image})
    np.testing.assert_allclose(np.sort(boxes, axis=0), np.sort(expected, axis=0), atol=0.05)


def test_no_file_outside_a_detectors_folder_tests_for_its_name_or_class():
    names = "YOLOv5|DINOv2Detector|SSD|GeneralizedRCNN|RetinaNet|RCNNDetector|Detectron2Detector"
    asks = re.compile(rf'is(instance|subclass)\(.*\b({names})\b|([=!]=|in) \(?"({names})"')
    own = [ROOT / "fsda_core/modeling" / name for name in ("yolo", "dinov2", "ssd", "detectron2")]
    files = (x for top in ("fsda_core", "projects", "tools") for x in (ROOT / top).rglob("*.py"))
    assert not [x for x in files if x.parent not in own and asks.search(x.read_text("utf-8"))]
