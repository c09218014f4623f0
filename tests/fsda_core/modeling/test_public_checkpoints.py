"""Our YOLOv5 against what the reference code computes from the same files."""

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F
from torchvision.ops import box_convert, complete_box_iou

from fsda_core.checkpoint import load_detector
from fsda_core.data.targets import Targets
from fsda_core.modeling.yolo.assignment import assign
from fsda_core.modeling.yolo.head import decode_boxes
from tests.helpers import features_of, instances, matches_in_order, shared

SIZE = (128, 160)


def load(name):
    folder = shared("fixtures/yolov5")
    detector = load_detector(folder / f"{name}.pt", ["MODEL.DEVICE", "cpu"])
    return detector, load_file(folder / f"{name}.expected.safetensors")


def logits_of(detector, expected):
    features = features_of(detector, [{"image": image} for image in expected["input"]])
    return detector.head(detector.neck(features))


def pixel_boxes(targets):
    return targets[:, 2:] * torch.tensor(SIZE[::-1] * 2)


def labels_of(targets):
    images = [
        instances(
            box_convert(pixel_boxes(rows), "cxcywh", "xyxy").tolist(),
            rows[:, 1].long().tolist(),
            SIZE,
        )
        for rows in (targets[targets[:, 0] == image] for image in range(2))
    ]
    return Targets.of(images)


@pytest.mark.parametrize("name", ["yolov5n", "tiny_v5_0", "tiny_v3_1"])
def test_outputs(name):
    detector, expected = load(name)
    logits = logits_of(detector, expected)
    for level, actual in enumerate(logits):
        torch.testing.assert_close(actual, expected[f"raw_{level}"], atol=1e-3, rtol=0)
    decoded = detector.head.decode(logits)
    # The reference lists a level's slots by anchor and then by cell, and ours the other way round.
    levels = expected["decoded"].split([level[0, ..., 0].numel() for level in logits], dim=1)
    rows = torch.cat([x.unflatten(1, (3, -1)).transpose(1, 2).flatten(1, 2) for x in levels], 1)
    boxes, objectness, classes = rows.tensor_split([4, 5], dim=2)
    torch.testing.assert_close(
        box_convert(decoded[0], "xyxy", "cxcywh"), boxes, atol=1e-3, rtol=1e-3
    )
    torch.testing.assert_close(decoded[1], objectness * classes, atol=1e-5, rtol=2e-3)
    torch.testing.assert_close(detector.head.anchors, expected["anchors_px"])


def test_losses():
    detector, expected = load("yolov5n")
    losses = detector.loss(
        detector.head, logits_of(detector, expected), labels_of(expected["targets"])
    )
    actual = torch.stack(list(losses.values()))
    torch.testing.assert_close(actual, expected["loss_items_max_iou"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("key", "train"), [("loss_items", False), ("loss_items_bn_train", True)])
def test_losses_when_the_last_match_of_a_slot_counts(key, train):
    """We keep a slot's best match. Replayed with the reference's rule, ours give its figures."""
    detector, expected = load("yolov5n")
    logits, targets = logits_of(detector.train(train), expected), expected["targets"]
    boxes, objectness, counts = pixel_boxes(targets), 0, []
    for level, anchors, stride, balance in zip(
        logits, detector.head.anchors, (8, 16, 32), (4.0, 1.0, 0.4), strict=True
    ):
        ours = assign(*boxes.T[:, None].chunk(2), anchors, stride, level.shape[2:4])
        counts.append(int(ours.counts.sum()))
        goal = torch.zeros_like(level[..., 4])
        for box, anchor, cell in matches_in_order(boxes, anchors, stride, level.shape[2:4]):
            slot = (int(targets[box, 0]), anchor, cell[1], cell[0])
            predicted = torch.cat(
                decode_boxes(level[slot][:4].detach(), torch.tensor(cell), anchors[anchor], stride)
            )
            pair = (box_convert(b[None], "cxcywh", "xyxy") for b in (predicted, boxes[box]))
            goal[slot] = complete_box_iou(*pair).clamp(min=0).item()
        objectness += balance * F.binary_cross_entropy_with_logits(level[..., 4], goal)

    losses = detector.loss(detector.head, logits, labels_of(targets))
    actual = torch.stack([losses["loss_box"], objectness, losses["loss_cls"]])
    assert counts == expected["num_matches"].tolist()
    torch.testing.assert_close(actual, expected[key], atol=1e-4, rtol=0)
    if not train:
        assert 2 * actual.sum().item() == pytest.approx(expected["loss_total"].item(), abs=1e-4)


def test_detections():
    detector, expected = load("yolov5n")
    outputs = detector.for_prediction(0.25)([{"image": image} for image in expected["input"]])
    for image, output in enumerate(outputs):
        rows, found = (
            expected["detections"][expected["detections"][:, 0] == image],
            output["instances"],
        )
        clipped = rows[:, 1:5].clamp(min=0).minimum(torch.tensor(SIZE[::-1] * 2))
        torch.testing.assert_close(found.pred_boxes.tensor, clipped, atol=1e-2, rtol=0)
        torch.testing.assert_close(found.scores, rows[:, 5], atol=1e-3, rtol=0)
        assert found.pred_classes.tolist() == rows[:, 6].tolist()
