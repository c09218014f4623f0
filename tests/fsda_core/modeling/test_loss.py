"""What the per-box and per-image weights do, read from the gradient at the head's logits."""

from collections import Counter

import pytest
import torch
from torchvision.ops import box_convert, complete_box_iou_loss

from fsda_core.data.targets import Targets
from fsda_core.modeling.yolo.assignment import assign
from fsda_core.modeling.yolo.loss import complete_iou_loss
from tests.helpers import instances, matches_in_order, tiny_detector

# One box in each half of the image, so that each has slots of its own on every level.
BOXES = [[10, 20, 50, 90], [202, 20, 242, 90]]
LEFT, RIGHT = 0, 1


def gradients(num_classes, labels):
    """The loss's gradient in the left and in the right half, each as `[slots,5+C]`."""
    detector = tiny_detector(list("abc"[:num_classes]))
    torch.manual_seed(0)
    logits = [
        torch.randn(len(labels), 3, 128 // s, 256 // s, 5 + num_classes, requires_grad=True)
        for s in (8, 16, 32)
    ]
    sum(detector.loss(detector.head, logits, Targets.of(labels)).values()).backward()
    return [
        torch.cat([level.grad.chunk(2, dim=3)[half].flatten(0, 3) for level in logits])
        for half in (LEFT, RIGHT)
    ]


def matched(gradient):
    return gradient[:, :4].any(dim=1)


def test_a_masked_box_has_no_class_gradient_but_keeps_the_others():
    plain = gradients(3, [instances(BOXES, [1, 2])])
    masked = gradients(3, [instances(BOXES, [1, 2], gt_cls_weight=[0.0, 1.0])])
    assert plain[LEFT][:, 5:].any()
    assert not masked[LEFT][:, 5:].any()
    assert masked[RIGHT][:, 5:].any()
    assert matched(masked[LEFT]).any()
    torch.testing.assert_close(masked[LEFT][:, :5], plain[LEFT][:, :5])


def test_with_one_class_a_masked_box_has_no_objectness_gradient_but_still_regresses():
    plain = gradients(1, [instances(BOXES)])
    masked = gradients(1, [instances(BOXES, gt_cls_weight=[0.0, 1.0])])
    left, right = matched(plain[LEFT]), matched(plain[RIGHT])
    assert left.sum() == right.sum() > 0
    assert plain[LEFT][left, 4].all()
    assert not masked[LEFT][left, 4].any()
    torch.testing.assert_close(masked[LEFT][:, :4], plain[LEFT][:, :4])
    # The background is taught as before, and the kept box takes over the masked one's weight.
    assert torch.equal(masked[LEFT][~left, 4], plain[LEFT][~left, 4])
    torch.testing.assert_close(
        masked[RIGHT][right, 4], 2 * plain[RIGHT][right, 4], atol=0, rtol=1e-5
    )


def test_a_slot_shared_with_a_kept_box_is_still_taught():
    left, _ = gradients(1, [instances([BOXES[0]] * 2, gt_cls_weight=[0.0, 1.0])])
    assert left[matched(left), 4].all()


def test_a_box_weight_of_zero_stops_regression():
    left, right = gradients(3, [instances(BOXES, gt_box_weight=[0.0, 1.0])])
    assert not matched(left).any()
    assert matched(right).any()


@pytest.mark.parametrize("num_classes", [1, 3])
def test_an_image_of_weight_zero_is_as_good_as_absent(num_classes):
    detector = tiny_detector(list("abc"[:num_classes]))
    logits = [torch.randn(2, 3, 128 // s, 256 // s, 5 + num_classes) for s in (8, 16, 32)]
    labels = [instances(BOXES[:1]), instances(BOXES)]
    targets = Targets.of(labels)._replace(image_weights=torch.tensor([1.0, 0.0]))
    weighted = detector.loss(detector.head, logits, targets)
    alone = detector.loss(detector.head, [level[:1] for level in logits], Targets.of(labels[:1]))
    torch.testing.assert_close(weighted, alone)


@pytest.mark.parametrize("labels", [instances([]), instances(BOXES, gt_cls_weight=[0.0, 0.0])])
def test_nothing_to_classify_leaves_a_finite_background_gradient(labels):
    for half in gradients(1, [labels]):
        assert half.isfinite().all()
        assert (half[~matched(half), 4] > 0).all()


def test_complete_iou_has_torchvisions_values_and_gradients():
    torch.manual_seed(0)
    predicted, truth = 0.1 + 5 * torch.rand(2, 300, 4, dtype=torch.float64)
    ours = complete_iou_loss(*predicted.requires_grad_().T.chunk(2), *truth.T.chunk(2))
    theirs = complete_box_iou_loss(*(box_convert(x, "cxcywh", "xyxy") for x in (predicted, truth)))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), predicted) for x in (ours, theirs)))


def test_assignment_equals_a_loop_also_for_centres_on_the_edges_of_cells():
    torch.manual_seed(0)
    centres = torch.randint(32, (200, 2)) * torch.tensor([2.0, 1.0])
    boxes, anchors = torch.cat([centres, 1 + 40 * torch.rand(200, 2)], 1), 2 + 30 * torch.rand(3, 2)
    slots, _, counts = assign(*boxes.T[:, None].chunk(2), anchors, 8, (4, 8))
    found = Counter()
    for place in counts.nonzero().tolist():
        found[place[-1], int(slots[tuple(place)])] += int(counts[tuple(place)])
    expected = matches_in_order(boxes, anchors, 8, (4, 8))
    assert found == Counter((box, (anchor * 4 + y) * 8 + x) for box, anchor, (x, y) in expected)
    assert max(found.values()) == 3
