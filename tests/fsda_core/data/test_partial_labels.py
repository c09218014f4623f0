"""A class that the shots never label may be in them all the same."""

import numpy as np
import pytest
import torch

from asyfod import AsyFODTrainer
from fsda_core.data import Domain
from fsda_core.data.targets import Targets
from fsda_core.modeling.ssd.loss import multibox_loss
from tests.helpers import edited_labels, instances, tiny_config, tiny_detector


def test_yolo_spares_only_slots_in_a_shot_whose_best_class_is_unlabelled():
    detector = tiny_detector(["a", "b"])
    logits = [torch.randn(3, 3, n, n, 7, requires_grad=True) for n in (8, 4, 2)]
    targets = Targets.of([instances([])] * 3)._replace(
        ignored=torch.tensor([[[0.0, 0, 32, 64]], [[0, 0, 0, 0]], [[0, 0, 64, 64]]]),
        ignored_classes=torch.tensor([[[False, True]], [[True, True]], [[True, True]]]),
    )
    losses = detector.loss(detector.head, logits, targets)
    losses["loss_obj"].backward()
    for level in logits:
        spared = level[..., 6] > level[..., 5]
        spared[1], spared[:, :, :, level.shape[3] // 2 :] = False, False
        spared[2] = True
        assert torch.equal(level.grad[..., 4] == 0, spared)


def test_ssd_takes_an_unlabelled_class_for_as_right_as_the_background():
    logits, priors = torch.tensor([[[0.0, 1.0, 2.0]]]), torch.tensor([[0.0, 0, 9, 9]])
    region = {"ignored": priors[None], "ignored_classes": torch.tensor([[[False, True]]])}
    targets = Targets.of([instances([])])._replace(**region)
    losses = multibox_loss(logits, torch.zeros(1, 1, 4), priors, targets)
    assert losses["loss_cls"].item() == pytest.approx(-np.log((1 + np.e**2) / (1 + np.e + np.e**2)))


@pytest.mark.parametrize("all_labelled", [False, True])
def test_a_shots_area_follows_it_through_augmentation(scenes, source_run, tmp_path, all_labelled):
    def cars_only(content):
        content["annotations"] = [a for a in content["annotations"] if a["category_id"] == 1]

    shots = (
        scenes.shots
        if all_labelled
        else edited_labels(scenes.shots, tmp_path / "s.json", cars_only)
    )
    cfg = tiny_config(
        "joint",
        *("DATASETS.TRAIN", scenes.source, "DATASETS.SHOTS", shots, "OUTPUT_DIR", tmp_path / "run"),
        *("MODEL.WEIGHTS", source_run.model, "SOLVER.MAX_ITER", 10, "INPUT.MIXUP_PROB", 0),
        *("INPUT.BOX_EXCHANGE", "none"),
    )
    for _, targets, *_ in AsyFODTrainer(cfg).batches.stream(range(10)):
        allowed = targets.open_classes((targets.boxes[..., :2] + targets.boxes[..., 2:]) / 2)
        assert (allowed is None) == all_labelled
        if not all_labelled:
            of_a_shot = (targets.domains == Domain.TARGET)[targets.valid, None]
            assert torch.equal(
                allowed[targets.valid], of_a_shot & torch.tensor([False, True, True])
            )
