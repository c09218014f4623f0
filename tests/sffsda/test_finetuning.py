import pickle

import cv2
import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from torchvision.ops import box_iou

from fsda_core.checkpoint import load_config, load_detector, read_checkpoint
from fsda_core.data import Domain, load_dataset
from fsda_core.errors import UserError
from fsda_core.inference import detect_records
from fsda_core.teaching import ForgettingGuard
from sffsda import SFFSDATrainer, finetune
from sffsda.scenes import SceneAugmentation
from tests.collages import batches_of, drawn, extent, sampler_of, samples, unchanged
from tests.helpers import (
    batch_of,
    edited_labels,
    factory_config,
    faster_rcnn_run,
    features_of,
    instances,
)


def only_cars(content):
    content["annotations"] = [box for box in content["annotations"] if box["category_id"] == 1]


@pytest.fixture
def cars(scenes, tmp_path):
    """Clear scenes in which the people and the signs are not labelled."""
    return edited_labels(scenes.test, tmp_path / "cars.json", only_cars)


def changed(first, second):
    old, new = (load_detector(path).network.state_dict() for path in (first, second))
    return {key for key in old if not old[key].equal(new[key])}


@pytest.mark.parametrize("detector", ["demo-ssd", "demo-yolo"])
def test_the_head_trains_unless_a_class_needs_guarding(detector, scenes, cars, tmp_path):
    cfg = factory_config(detector)
    plain = changed(detector, finetune(cfg, scenes.test, tmp_path / "all"))
    guarded = changed(detector, finetune(cfg, cars, tmp_path / "cars"))
    assert any(key.startswith("head") for key in plain)
    assert guarded and not any(key.startswith("head") for key in guarded)
    assert not any("running" in key for key in plain | guarded)
    assert load_detector(tmp_path / "cars" / "model_final.pth").classes == ["car", "person", "sign"]


@pytest.mark.parametrize(
    ("guarded", "images", "enough", "share"),
    [(True, 0, 0, 0.5), (False, 0, 8, 0.5), (False, 4, 5, 0.5), (False, 4, 4, 0.0)],
)
def test_a_guarded_model_or_one_of_few_images_is_saved_halfway_to_the_source_and_only_once(
    scenes, cars, tmp_path, guarded, images, enough, share
):
    cfg = factory_config("demo-ssd", "SFFSDA.GUARD.ENOUGH_IMAGES", enough)
    cfg.SFFSDA.SCENES.BACKGROUNDS = str(scenes.shots) if images else ""
    data = cars if guarded else scenes.test
    blended = finetune(cfg, data, tmp_path / "blended")
    finetune(cfg, data, tmp_path / "blended", resume=True)
    cfg.SFFSDA.GUARD.SOURCE_SHARE = 0.0
    models = (blended, finetune(cfg, data, tmp_path / "whole"), "demo-ssd")
    saved, whole, source = (
        torch.cat([p.flatten() for p in load_detector(model).parameters()]) for model in models
    )
    assert (whole - source).abs().max() > 1e-5
    torch.testing.assert_close(saved, (1 - share) * whole + share * source, atol=1e-6, rtol=0)


def test_guarded_objects_in_the_images_are_not_taught_as_background(scenes, cars, tmp_path):
    cfg = factory_config("demo-ssd", "DATASETS.SHOTS", cars, "OUTPUT_DIR", tmp_path / "run")
    (taught,) = SFFSDATrainer(cfg).training_sets[Domain.TARGET]
    truth = load_dataset(scenes.test)
    assert list(taught.box_counts()) == ["car", "person", "sign"]
    assert taught.box_counts()["car"] == truth.box_counts()["car"]
    for record, true in zip(taught.records, truth.records, strict=True):
        for box in record["annotations"]:
            same = [
                b["bbox"] for b in true["annotations"] if b["category_id"] == box["category_id"]
            ]
            assert box_iou(torch.tensor([box["bbox"]]), torch.tensor(same)).max() > 0.5


def test_the_guard_holds_features_on_twins_and_ignores_their_boxes():
    torch.manual_seed(0)
    guard = ForgettingGuard(load_detector("demo-ssd", ["MODEL.DEVICE", "cpu"]), 2.0, [], 1).train()
    for module in guard.detector.backbone.modules():
        module.training = False
    taught, twin = (
        {
            "image": torch.randint(256, (3, 160, 160)).byte(),
            "instances": instances([[9, 9, 40, 40]], size=(160, 160)),
            "domain": domain,
        }
        for domain in (Domain.TARGET, Domain.SOURCE)
    )
    assert guard(batch_of([twin, taught, taught]))["loss_guard"] < 1e-8
    next(guard.detector.parameters()).data *= 1.5
    losses = guard(batch_of([twin, taught, taught]))
    pairs = zip(
        *(d.head_inputs(features_of(d, [twin])) for d in (guard.detector, guard.teacher)),
        strict=True,
    )
    drifts = [((a - b).norm() / b.norm()) ** 2 for a, b in pairs]
    detection = losses["loss_box"] + losses["loss_cls"]
    torch.testing.assert_close(losses["loss_guard"], 2 * detection * sum(drifts) / len(drifts))
    torch.testing.assert_close(losses["loss_cls"], guard.detector([taught, taught])["loss_cls"])


@pytest.mark.parametrize("detector", ["demo-ssd", "demo-yolo"])
def test_under_the_guard_only_a_new_classs_outputs_learn(detector, scenes, tmp_path):
    def rename(content):
        content["categories"][2]["name"] = "post"

    data = edited_labels(scenes.test, tmp_path / "posts.json", rename)
    cfg = factory_config(detector, "DATASETS.SHOTS", data, "OUTPUT_DIR", tmp_path / "run")
    cfg.SOLVER.WEIGHT_DECAY = 0.0
    trainer = SFFSDATrainer(cfg)
    rows = {parameter: own == 3 for parameter, own in trainer.detector.class_rows().items()}
    before = [parameter.detach().clone() for parameter in rows]
    trainer.run()
    assert trainer.detector.classes == ["car", "person", "sign", "post"]
    moved = [
        (new != old).reshape(len(old), -1).any(1) for new, old in zip(rows, before, strict=True)
    ]
    assert any(m.any() for m in moved)
    assert not any((m & ~mask).any() for m, mask in zip(moved, rows.values(), strict=True))


def test_a_grid_keeps_boxes_on_their_objects(tmp_path):
    records = [
        drawn(tmp_path / f"{i}.png", (90, 60), ([30 + 3 * i, 15, 75, 45], i, 20 * (i + 1)))
        for i in range(9)
    ]
    recipe = SceneAugmentation(factory_config("demo-ssd", "SFFSDA.MAX_TILES", 3), None, unchanged)
    grids = samples(
        batches_of(sampler_of({Domain.TARGET: records}, 90), recipe, {Domain.TARGET: 20})
    )
    assert {len(grid.boxes) for grid in grids} == {1, 4, 9}
    for grid in grids:
        width, height = np.array([90, 60]) // int(len(grid.boxes) ** 0.5)
        for box, index in zip(grid.boxes, grid.classes, strict=True):
            x, y = int(box[0] // width * width), int(box[1] // height * height)
            cell = grid.image[y : y + height, x : x + width, 0]
            assert cell.max() == 20 * (index + 1)
            np.testing.assert_allclose(box - [x, y, x, y], extent(cell > cell.max() / 2), atol=0.7)


@pytest.fixture
def faster_rcnn(tmp_path):
    return faster_rcnn_run(tmp_path)


def same_as_default_predictor(cfg, path, record):
    expected = DefaultPredictor(cfg)(cv2.imread(record["file_name"]))["instances"]
    (found,) = detect_records(load_detector(path), [record])
    assert len(expected) > 0
    torch.testing.assert_close(
        found.pred_boxes.tensor, expected.pred_boxes.tensor, atol=0.05, rtol=0
    )


def test_a_faster_rcnn_of_detectron2s_is_fine_tuned_and_stays_one(faster_rcnn, cars, tmp_path):
    source, record = faster_rcnn.MODEL.WEIGHTS, load_dataset(cars).records[0]
    same_as_default_predictor(faster_rcnn, source, record)
    model = finetune(factory_config(source), cars, tmp_path / "run")
    assert {key.partition(".")[0] for key in changed(source, model)} == {"backbone"}
    assert read_checkpoint(model).settings["MODEL.CLASSES"] == ["car", "person", "sign"]
    assert "theirs" not in str(torch.load(model, weights_only=True)["config"])
    same_as_default_predictor(load_config(model), model, record)
    faster_rcnn.MODEL.WEIGHTS = str(model)
    same_as_default_predictor(faster_rcnn, model, record)


def test_a_model_zoo_pickle_loads_beside_its_config(faster_rcnn, tmp_path):
    state = torch.load(faster_rcnn.MODEL.WEIGHTS)["model"]
    content = {"model": {key: tensor.numpy() for key, tensor in state.items()}, "__author__": "x"}
    (path := tmp_path / "zoo.pkl").write_bytes(pickle.dumps(content))
    with pytest.raises(UserError, match=r"put its config beside it, as zoo\.yaml"):
        load_detector(path)
    path.with_suffix(".yaml").write_text(faster_rcnn.dump())
    assert not changed(path, faster_rcnn.MODEL.WEIGHTS)
