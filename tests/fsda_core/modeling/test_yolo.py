import pytest
import timm
import torch
from detectron2.modeling import build_model

from fsda_core.config import get_cfg
from fsda_core.errors import UserError
from fsda_core.modeling.yolo.anchors import anchor_recall, fit_anchors
from fsda_core.modeling.yolo.meta_arch import anchors_from_config
from tests.helpers import instances, tiny_detector, unavailable

PUBLISHED_PARAMETERS = {
    "v6": {"n": 1_872_157, "s": 7_235_389, "m": 21_190_557, "l": 46_563_709, "x": 86_749_405},
    "v5": {"s": 7_276_605, "m": 21_375_645, "l": 47_056_765, "x": 87_775_965},
    "v3": {"s": 7_468_157, "m": 21_805_053, "l": 47_818_749, "x": 88_965_245},
}
TIMM = ("MODEL.BACKBONE.NAME", "build_timm_backbone")


@pytest.mark.parametrize(
    ("layout", "size"), [(k, size) for k, sizes in PUBLISHED_PARAMETERS.items() for size in sizes]
)
def test_parameter_counts(layout, size):
    cfg = get_cfg()
    cfg.merge_from_list(["MODEL.YOLO.LAYOUT", layout, "MODEL.YOLO.SIZE", size])
    cfg.merge_from_list(["MODEL.BACKBONE.NAME", "build_yolov5_backbone", "MODEL.DEVICE", "meta"])
    cfg.MODEL.CLASSES = [str(index) for index in range(80)]
    count = sum(parameter.numel() for parameter in build_model(cfg).parameters())
    assert count == PUBLISHED_PARAMETERS[layout][size]


def head_outputs(head):
    torch.manual_seed(1)
    return head([torch.randn(1, conv.in_channels, 2, 2) for conv in head.predictors])[1]


def test_a_new_head_inherits_boxes_objectness_and_the_named_classes():
    old, new = tiny_detector(["a", "b", "c"]).head, tiny_detector(["c", "x", "a", "y"]).head
    fresh = head_outputs(new)
    new.inherit(old, [2, None, 0, None])
    expected = torch.cat([head_outputs(old)[..., [0, 1, 2, 3, 4, 7, 5]], fresh[..., [6, 8]]], -1)
    torch.testing.assert_close(head_outputs(new)[..., [0, 1, 2, 3, 4, 5, 7, 6, 8]], expected)


def test_a_lone_class_neither_takes_nor_gives_an_output():
    several, lone = tiny_detector(["a", "b"]).head, tiny_detector(["a"]).head
    lone.inherit(several, [0])
    assert head_outputs(lone)[..., 5].sigmoid().min() > 0.999
    before = head_outputs(several)
    several.inherit(lone, [0, None])
    torch.testing.assert_close(head_outputs(several), before)


def test_anchors_move_only_when_they_miss_boxes_and_keep_their_range():
    anchors = anchors_from_config(get_cfg())
    torch.manual_seed(0)
    ordinary, slivers = 20 + 80 * torch.rand(200, 2), torch.tensor([3.0, 90]) + torch.rand(50, 2)
    assert torch.equal(fit_anchors(ordinary, anchors), anchors)
    sizes = torch.cat([ordinary, slivers])
    fitted = fit_anchors(sizes, anchors)
    assert (anchor_recall(sizes, anchors), anchor_recall(sizes, fitted)) == pytest.approx((0.8, 1))
    torch.testing.assert_close(fitted[-1, -1], anchors[-1, -1])


def test_detections_do_not_depend_on_the_batch_and_come_at_the_original_size():
    detector = tiny_detector(["a", "b"]).eval()
    small = {"image": torch.rand(3, 40, 50) * 255, "height": 400, "width": 500}
    alone = detector([small])[0]["instances"]
    together = detector([{"image": torch.zeros(3, 96, 128)}, small])[1]["instances"]
    assert alone.image_size == (400, 500)
    assert 50 < alone.pred_boxes.tensor.max() <= 500
    assert torch.equal(alone.pred_boxes.tensor, together.pred_boxes.tensor)


def test_every_weight_of_the_default_backbone_trains():
    detector = tiny_detector(["a", "b"], *TIMM)
    batch = [{"image": torch.rand(3, 64, 64) * 255, "instances": instances([[8, 8, 40, 50]])}] * 2
    sum(detector(batch).values()).backward()
    assert all(parameter.grad is not None for parameter in detector.parameters())
    assert timm.get_pretrained_cfg(detector.backbone.name).license == "apache-2.0"


def test_a_timm_backbone_computes_timms_imagenet_features():
    name = "resnet18.a1_in1k"
    backbone = tiny_detector(["a"], *TIMM, "MODEL.TIMM.NAME", name).backbone.eval()
    try:
        backbone.load_pretrained()
    except UserError as error:
        unavailable(f"needs a download: {error}")
    reference = timm.create_model(name, pretrained=True, features_only=True).eval()
    images = torch.rand(1, 3, 64, 64)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    expected = reference((images - mean) / std)[3]
    torch.testing.assert_close(backbone(images)["c4"], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["no_such_net", "hf-hub:someone/resnet18"])
def test_only_timms_own_networks_are_built(name):
    with pytest.raises(UserError, match="list_models"):
        tiny_detector(["a"], *TIMM, "MODEL.TIMM.NAME", name)


@pytest.mark.parametrize(
    "overrides",
    [
        ("MODEL.BACKBONE.NAME", "build_resnet_backbone"),
        (*TIMM, "MODEL.TIMM.NAME", "swin_tiny_patch4_window7_224"),
    ],
)
def test_a_backbone_without_the_three_maps_is_refused(overrides):
    with pytest.raises(UserError, match="strides"):
        tiny_detector(["a"], *overrides)
