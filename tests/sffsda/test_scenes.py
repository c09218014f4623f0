import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from torchvision.ops import box_iou

from fsda_core.data import Dataset, Domain, Role, Sample, load_dataset
from fsda_core.data.dataset import annotation
from fsda_core.data.images import read_image
from fsda_core.data.pool import ImagePool
from fsda_core.errors import UserError
from fsda_core.teaching.voting import vote
from sffsda import survey
from sffsda.finetuning.trainer import guarded_classes
from sffsda.generated_set import save_png
from sffsda.scenes import SceneComposer
from sffsda.scenes.composition import paste
from tests.helpers import edited_labels, factory_config


def view(*rows):
    table = torch.tensor(rows, dtype=torch.float32).view(-1, 6)
    return Instances(
        (99, 99),
        pred_boxes=Boxes(table[:, :4]),
        scores=table[:, 4],
        pred_classes=table[:, 5].long(),
    )


def sample(image, boxes, classes):
    boxes = np.array(boxes, float).reshape(-1, 4)
    return Sample(image, boxes, np.array(classes, int), np.ones(len(boxes), int))


def extent(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def test_a_vote_averages_boxes_by_score_and_scores_over_all_views():
    voted = vote(
        [
            view([10, 10, 30, 30, 0.9, 0], [60, 60, 80, 80, 0.4, 2]),
            view([12, 10, 32, 30, 0.6, 1]),
            view([16, 10, 32, 30, 0.6, 1]),
            view(),
        ]
    )
    assert voted.pred_classes.tolist() == [1, 2]
    assert voted.scores.tolist() == pytest.approx([1.2 / 4, 0.4 / 4])
    np.testing.assert_allclose(
        voted.pred_boxes.tensor, [[14, 10, 32, 30], [60, 60, 80, 80]], atol=1e-4
    )
    assert not len(vote([view(), view()]))


def test_a_survey_finds_the_objects_without_reading_their_labels(scenes, tmp_path):
    cfg, truth = factory_config("demo-ssd"), load_dataset(scenes.test)
    surveyed = load_dataset(survey(cfg, truth, tmp_path / "a"))
    bare = load_dataset(scenes.test.with_suffix(""), Role.IMAGES)
    assert load_dataset(survey(cfg, bare, tmp_path / "b")).digest() == surveyed.digest()
    matches = []
    for ours, true in zip(surveyed.records_for(truth.classes), truth.records, strict=True):
        assert np.array_equal(read_image(ours), read_image(true))
        found = torch.tensor([box["bbox"] for box in ours["annotations"]])
        for box in true["annotations"]:
            overlap, index = box_iou(torch.tensor([box["bbox"]]), found)[0].max(0)
            same = ours["annotations"][index]["category_id"] == box["category_id"]
            matches.append(bool(overlap > 0.6 and same))
    assert np.mean(matches) > 0.85
    with pytest.raises(UserError, match="already holds"):
        survey(cfg, truth, tmp_path / "a")


@pytest.mark.parametrize("place", [[20, 30, 80, 70], [5, 5, 17, 13]])
def test_a_pasted_object_fills_its_box(place):
    image = np.zeros((64, 64, 3), np.uint8)
    image[20:44, 10:46] = 255
    scene = sample(np.zeros((100, 100, 3), np.uint8), [], [])
    pasted = paste(scene, sample(image, [10, 20, 46, 44], [2]), 0, np.array(place, float))
    np.testing.assert_allclose(pasted.boxes, [place])
    np.testing.assert_allclose(extent(pasted.image[..., 0] > 64), place, atol=1)
    assert pasted.classes.tolist() == [2]


def test_a_hidden_object_loses_its_box_and_a_half_hidden_one_is_not_background():
    beside, half, hidden = [70, 70, 90, 90], [40, 20, 80, 40], [25, 25, 35, 35]
    scene = sample(np.zeros((100, 100, 3), np.uint8), [beside, half, hidden], [0, 1, 2])
    origin = sample(np.zeros((40, 40, 3), np.uint8), [0, 0, 40, 40], [3])
    pasted = paste(scene, origin, 0, np.array([20.0, 20, 60, 60]))
    assert pasted.classes.tolist() == [0, 3]
    assert pasted.open_areas.tolist() == [half]


def test_scenes_show_generated_objects_at_the_surveyed_size(tmp_path):
    def record(name, side, boxes):
        image = np.zeros((side, side, 3), np.uint8)
        if name == "generated":
            image[8:56, 8:56] = 255
        save_png(image, file := tmp_path / f"{name}.png")
        return {"file_name": str(file), "width": side, "height": side, "annotations": boxes}

    doubt = annotation([0, 0, 20, 20], 0, crowd=True)
    backgrounds = Dataset("survey", [record("target", 200, [doubt])], ["car"], [])
    records = {
        Domain.TARGET: [record("generated", 64, [annotation([8, 8, 56, 56], 0)])],
        Domain.UNLABELLED: backgrounds.records_for(["car"]),
    }
    cfg = factory_config("demo-ssd", "SFFSDA.SCENES.MAX_OBJECTS", 1)
    composer, rng = (
        SceneComposer(cfg, ImagePool(records, 100, 2**20), backgrounds),
        np.random.default_rng(0),
    )
    sizes = []
    for scene in (composer(rng) for _ in range(200)):
        assert scene.open_areas.tolist() == [[0, 0, 10, 10]]
        assert scene.image.any() == len(scene.boxes)  # nothing stays from the scene before
        for box in scene.boxes:
            np.testing.assert_allclose(extent(scene.image[..., 0] > 64), box, atol=1.5)
            sizes.append(np.sqrt((box[2:] - box[:2]).prod()))
    assert np.median(sizes) == pytest.approx(10, rel=0.15)
    guarding = SceneComposer(cfg, composer.pool, backgrounds, left_out=[0])
    assert not any(guarding(rng).image.any() for _ in range(10))


@pytest.mark.parametrize(("images", "guarded"), [(2, ["person", "sign"]), (3, ["sign"])])
def test_a_class_that_three_backgrounds_show_needs_no_guard(images, guarded, scenes, tmp_path):
    def with_people(content):
        box = {"bbox": [5, 5, 20, 20], "iscrowd": 0}
        content["annotations"] = [
            box | {"id": 2 * index + kind, "image_id": image["id"], "category_id": 2 + kind}
            | {"iscrowd": kind}
            for index, image in enumerate(content["images"][:images], start=1)
            for kind in (0, 1)
        ]  # fmt: skip

    backgrounds = edited_labels(scenes.test, tmp_path / "survey.json", with_people)
    cars = Dataset("cars", [{"annotations": [annotation([0, 0, 9, 9], 0)]}], ["car"], [])
    cfg = factory_config("demo-ssd", "SFFSDA.SCENES.BACKGROUNDS", backgrounds)
    assert guarded_classes(cfg, ["car", "person", "sign"], [cars]) == guarded
