import cv2
import numpy as np
import pytest
import torch
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.modeling import build_model
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_convert, box_iou

from fsda_core.checkpoint import load_config, load_detector
from fsda_core.inference import Resizing, Selection, detect, detect_image
from fsda_core.inference.selection import select
from fsda_core.modeling import build_detector
from tests.fsda_core.data.test_tiling import squares
from tests.helpers import faster_rcnn_run


class BlobFinder:
    """Boxes each white patch, with no network."""

    classes, device, training = ("a",), torch.device("cpu"), False
    selection = Selection(0.5, None, None)

    def __init__(self, resizing):
        self.resizing = resizing

    def features(self, images):
        return {"white": images[:, 0] > 127}

    def decode(self, features, size):
        assert max(size) <= 128
        stats = (cv2.connectedComponentsWithStats(x.byte().numpy())[2] for x in features["white"])
        boxes = pad_sequence([torch.tensor(rows[1:, :4]).float() for rows in stats], True)
        return box_convert(boxes, "xywh", "xyxy"), (boxes[..., 2:3] > 0).float()


def assert_finds(resizing, image, boxes):
    found = detect_image(BlobFinder(resizing), image).pred_boxes.tensor
    assert len(found) == len(boxes)
    assert torch.cdist(torch.tensor(boxes).float(), found, p=torch.inf).amin(1).max() <= 2.5


@pytest.mark.parametrize("size", [(1000, 700), (257, 900), (100, 100)])
@pytest.mark.parametrize("scale", [1, 0.5])
@pytest.mark.parametrize("padding", [{"multiple": 32}, {"square": True}])
def test_tiles_find_each_object_once_and_whole(size, scale, padding):
    resizing = Resizing(int(1000 * scale), 0, 128, frame=1000, overlap=32, **padding)
    assert_finds(resizing, *squares(*size, 20))


@pytest.mark.parametrize("size", [(3000, 150), (100, 2000)])
@pytest.mark.parametrize("padding", [{"multiple": 32}, {"square": True}])
def test_a_strip_is_cut_and_not_crushed(size, padding):
    assert_finds(Resizing(128, 10**5, 128, **padding), *squares(*size, 10))


def test_a_model_that_was_trained_on_strips_takes_them_whole():
    resizing = Resizing(128, 10**5, 128, aspect=8)
    assert [x.tolist() for x in resizing.sizes(torch.tensor([100, 1000]))] == [[13, 128]] * 2
    assert [x.tolist() for x in resizing.sizes(torch.tensor([100, 4000]))] == [[16, 640], [16, 128]]


def test_an_endless_strip_makes_a_bounded_number_of_tiles():
    size, tile = Resizing(128, 0, 128, square=True).sizes(torch.tensor([1, 10**8]))
    assert size.tolist() == [128, 256 * 128] and tile.tolist() == [128, 128]


def test_sizes_are_detectron2s():
    rng = np.random.default_rng(0)
    for short, long in [(800, 1333), (10**5, 640), (96, 160)]:
        theirs = ResizeShortestEdge(short, long)
        for own in [(427, 1280), *rng.integers(300, 1200, (100, 2)).tolist()]:
            scaling = theirs.get_transform(np.empty((*own, 0)))
            size, tile = Resizing(long, short, long).sizes(torch.tensor(own))
            assert size.tolist() == tile.tolist() == [scaling.new_h, scaling.new_w]


def selected_by_loops(boxes, scores, rule):
    rows = [
        (score, slot, kind)
        for slot, row in enumerate(scores.tolist())
        for kind, score in enumerate(row)
        if score > rule.threshold and (rule.multi_label or score == max(row))
    ]
    candidates, kept, overlaps = [], [], box_iou(boxes, boxes).tolist()
    for row in sorted(rows, reverse=True):
        if sum(other[2] == row[2] for other in candidates) != rule.candidates_per_class:
            candidates.append(row)
    for score, slot, kind in candidates[: rule.max_candidates]:
        if all(k != kind or overlaps[slot][s] <= (rule.nms_iou or 1) for _, s, k in kept):
            kept.append((score, slot, kind))
    return kept[: rule.max_detections]


@pytest.mark.parametrize(
    "rule",
    [
        Selection(0.1, 0.5, 20),
        Selection(0.1, 0.3, 70, candidates_per_class=30),
        Selection(0.1, 0.3, None, max_candidates=50),
        Selection(0.5, None, 40),
        Selection(0.1, 0.6, 20).for_prediction(0.3),
    ],
)
def test_a_batch_is_selected_as_loops_select_each_image(rule):
    torch.manual_seed(0)
    boxes = box_convert(torch.rand(4, 90, 4) * 30 + 10, "cxcywh", "xyxy")
    scores = torch.rand(4, 90, 3) * torch.tensor([1, 0, 1, 0.6]).view(4, 1, 1)
    found = select(boxes, scores, rule)
    for image in range(4):
        own = found.at((found.tiles == image).nonzero()[:, 0])
        ours = sorted(zip(*(field.tolist() for field in own[:3]), strict=True))
        expected = selected_by_loops(boxes[image], scores[image], rule)
        assert ours == sorted((boxes[image, s].tolist(), score, k) for score, s, k in expected)


def test_a_box_is_voted_on_by_the_near_ones_of_its_class_and_image():
    rows = [
        [20, 20, 20, 20, 0.8, 0],
        [22, 20, 20, 20, 0.4, 0],
        [18, 20, 20, 20, 0, 0.3],  # another class
        [34, 20, 20, 20, 0.2, 0],  # too far
        [50, 50, 0, 0, 0.1, 0],
    ]
    boxes, scores = torch.tensor([rows] * 2).split(4, dim=2)
    boxes = box_convert(boxes, "cxcywh", "xyxy") + torch.tensor([0, 1]).view(2, 1, 1)
    found = select(boxes, scores, Selection(0.01, 0.6, 10, voting=True))
    found = found.at((found.scores - found.tiles).argsort(descending=True)[:4])
    first = (20 * 0.8**2 + 22 * 0.4**2) / (0.8**2 + 0.4**2)
    assert found.boxes[:, ::2].mean(1).tolist() == pytest.approx([first, 18, 34, 50])
    assert found.scores.tolist() == pytest.approx([0.8, 0.3, 0.2, 0.1])


@pytest.mark.parametrize("kind", ["GeneralizedRCNN", "RetinaNet"])
def test_wrapped_detectors_find_what_detectron2_finds(kind, tmp_path):
    cfg = faster_rcnn_run(tmp_path)
    cfg = load_config(
        cfg.MODEL.WEIGHTS,
        [
            *("MODEL.META_ARCHITECTURE", kind, "MODEL.DEVICE", "cpu"),
            *("MODEL.RETINANET.NUM_CLASSES", 3, "MODEL.RETINANET.IN_FEATURES", ["p4", "p5"]),
            *("MODEL.RETINANET.PRIOR_PROB", 0.05, "MODEL.RETINANET.NUM_CONVS", 1),
        ],
    )
    detector, theirs = build_detector(cfg).eval(), build_model(cfg).eval()
    theirs.load_state_dict(detector.network.state_dict())
    images = torch.randint(256, (2, 3, 96, 150), dtype=torch.uint8)
    for image, ours in zip(images, detect(detector, images), strict=True):
        with torch.no_grad():
            expected = theirs([{"image": image.flip(0)}])[0]["instances"]
        assert len(expected) > 5 and ours.pred_classes.tolist() == expected.pred_classes.tolist()
        torch.testing.assert_close(ours.scores, expected.scores)
        torch.testing.assert_close(
            ours.pred_boxes.tensor, expected.pred_boxes.tensor, atol=0.01, rtol=0
        )


def test_a_faster_rcnn_honours_a_threshold_below_its_own(tmp_path):
    weights = faster_rcnn_run(tmp_path).MODEL.WEIGHTS
    detector = load_detector(weights, ["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.99]).cpu()
    image = torch.randint(256, (3, 96, 150), dtype=torch.uint8)
    assert len(detect_image(detector.for_prediction(0.1), image)) > 5
    assert not len(detect_image(detector, image))
