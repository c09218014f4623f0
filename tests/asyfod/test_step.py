"""One whole training step of the wrapped detector."""

import pytest
import torch

from asyfod import AsyFOD
from asyfod.embedding import InstanceEmbedder
from asyfod.masking import Masking
from fsda_core.data import Domain
from tests.helpers import batch_of, instances, tiny_config, tiny_detector

SOURCE, TARGET = Domain.SOURCE, Domain.TARGET
BOX = [12, 8, 44, 56]


def build(*overrides, method="asyfod-paper", classes=("a", "b"), shot_counts=(1, 1)):
    detector = tiny_detector(list(classes))
    return AsyFOD(tiny_config(method, *overrides), detector, shot_counts).train()


def image(domain, classes=(0,)):
    labels = instances(
        [BOX] * len(classes), list(classes), gt_domain=torch.full((len(classes),), int(domain))
    )
    pixels = (255 * torch.rand(3, 1, 1) * torch.rand(3, 64, 64)).requires_grad_()
    return {"image": pixels, "instances": labels, "domain": domain}


def batch_with_one_similar():
    """Five source images and two of the target. Image 2 is a target image again, so the nearest."""
    batch = [image(SOURCE) for _ in range(5)] + [image(TARGET), image(TARGET)]
    batch[2]["image"] = batch[5]["image"].detach().clone().requires_grad_()
    return batch


def independent_images(model, batch):
    """Batch statistics tie a batch's images together. Fix them, and each image stands alone."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    model(batch_of(batch))
    return model.eval()


def images_reached(loss, batch):
    gradients = torch.autograd.grad(loss, [x["image"] for x in batch], retain_graph=True)
    return [index for index, gradient in enumerate(gradients) if gradient.any()]


def test_alignment_reaches_the_backbone_through_dissimilar_instances_only():
    model, batch = build(), batch_with_one_similar()
    loss = independent_images(model, batch)(batch_of(batch))["loss_align"]
    assert images_reached(loss, batch) == [0, 1, 3, 4]
    loss.backward()
    for part in (model.detector.backbone, model.embedder):
        assert all(parameter.grad.any() for parameter in part.parameters())
    assert all(parameter.grad is None for parameter in model.detector.neck.parameters())


def test_with_batch_statistics_too_it_enters_the_backbone_at_dissimilar_instances_only():
    model, maps = build(), []
    model.embedder.register_forward_hook(lambda _, inputs, __: maps.append(inputs[0]))
    (gradient,) = torch.autograd.grad(model(batch_of(batch_with_one_similar()))["loss_align"], maps)
    assert gradient.flatten(1).any(dim=1).nonzero()[:, 0].tolist() == [0, 1, 3, 4]


def test_an_embedding_is_the_papers_projection_averaged_in_the_box():
    embedder, feature_map = InstanceEmbedder(channels=6, stride=8), torch.randn(2, 6, 8, 8)
    projected = torch.nn.BatchNorm2d(6)(embedder.projection[0](feature_map).relu())
    embeddings = embedder(feature_map, [instances([]), instances([BOX])])
    torch.testing.assert_close(embeddings, projected[1:, :, 1:7, 1:6].mean(dim=(2, 3)))


@pytest.mark.parametrize(
    ("masking", "classified", "regressed"),
    [
        ("classification", [2, 5, 6], list(range(7))),
        ("both", [2, 5, 6], [2, 5, 6]),
        ("none", list(range(7)), list(range(7))),
    ],
)
def test_each_row_of_table_7_trains_on_its_instances(masking, classified, regressed):
    model, batch = build("ASYFOD.MASKING", masking), batch_with_one_similar()
    losses = independent_images(model, batch)(batch_of(batch))
    assert images_reached(losses["loss_cls"], batch) == classified
    assert images_reached(losses["loss_box"], batch) == regressed


@pytest.mark.parametrize(("half", "weights"), [(0, [0, 0]), (10, [10 / 11, 10 / 40])])
def test_the_source_gives_way_as_far_as_the_shots_have_boxes(half, weights):
    images = [instances([BOX] * 2, [0, 1]), instances([]), instances([BOX] * 2, [1, 0])]
    Masking("both", [1, 30], half)(images, torch.tensor([True, False, True, False]))
    for field in ("gt_cls_weight", "gt_box_weight"):
        found = torch.cat([image.get(field) for image in images]).tolist()
        assert found == pytest.approx([weights[0], 1, weights[1], 1])


def test_a_target_box_in_a_source_image_is_never_masked():
    model, batch = build(), batch_with_one_similar()
    batch[0]["instances"].gt_domain[0] = TARGET
    assert 0 in images_reached(independent_images(model, batch)(batch_of(batch))["loss_cls"], batch)


def test_a_class_missing_from_the_shots_is_classified_and_not_aligned():
    model, batch = build(shot_counts=[1, 0]), batch_with_one_similar()
    batch[0] = image(SOURCE, classes=[1])
    losses = independent_images(model, batch)(batch_of(batch))
    assert images_reached(losses["loss_cls"], batch) == [0, 2, 5, 6]
    assert images_reached(losses["loss_align"], batch) == [1, 3, 4]


@pytest.mark.parametrize("estimator", ["l2", "kmeans", "gmm"])
@pytest.mark.parametrize("classes", [("a",), ("a", "b")])
@pytest.mark.parametrize(
    ("source_boxes", "target_boxes", "aligned"),
    [(2, 0, False), (0, 0, False), (0, 1, False), (2, 1, True)],
    ids=["no target box", "no box", "one box", "one target box"],
)
def test_a_step_survives_few_boxes(estimator, classes, source_boxes, target_boxes, aligned):
    model = build("ASYFOD.DIVISION.ESTIMATOR", estimator, classes=classes)
    batch = [image(SOURCE, [0] * source_boxes) for _ in range(2)] + [
        image(TARGET, [0] * target_boxes)
    ]
    losses = model(batch_of(batch))
    sum(losses.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert (losses["loss_align"] > 0) == aligned


def test_alpha_ramps_up():
    model = build("ASYFOD.ALIGNMENT.ALPHA", 2.0, "SOLVER.MAX_ITER", 36)
    for step, weight in ((0, 0.2), (4, 1.0), (9, 2.0), (30, 2.0)):
        scalars = model(batch_of(batch_with_one_similar(), step))
        assert scalars["loss_align"].item() == pytest.approx(weight * scalars["asyfod/mmd"].item())


@pytest.mark.parametrize(
    ("method", "trained_on"), [("asyfod-paper", 5), ("asyfod", 7), ("joint", 7), ("acrofod", 6)]
)
def test_which_images_have_a_detection_loss_when_the_shots_are_unlabelled(method, trained_on):
    model = build("DATASETS.PSEUDO_LABELS.ENABLED", True, method=method)
    batch = batch_with_one_similar()
    losses = independent_images(model, batch)(batch_of(batch))
    reached = images_reached(losses["loss_obj"] + losses["loss_box"], batch)
    assert len(reached) == trained_on
    assert (6 in reached) == (method != "asyfod-paper")


def test_acrofods_filter_leaves_out_source_images_alone():
    model, batch = build(method="acrofod"), batch_with_one_similar()
    for inputs in batch[2:5]:
        inputs["domain"] = Domain.UNLABELLED
    reached = images_reached(independent_images(model, batch)(batch_of(batch))["loss_obj"], batch)
    assert reached[1:] == [2, 3, 4, 5, 6]


def test_joint_training_is_the_plain_detectors_loss():
    model, batch = build(method="joint"), batch_with_one_similar()
    torch.testing.assert_close(model(batch_of(batch)), model.detector(batch))
