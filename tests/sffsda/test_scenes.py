import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from torchvision.ops import box_iou

from fsda_core.data import Dataset, Domain, Role, load_dataset
from fsda_core.data.dataset import annotation
from fsda_core.data.images import read_image
from fsda_core.errors import UserError
from fsda_core.teaching.voting import vote
from sffsda import survey
from sffsda.finetuning.trainer import guarded_classes
from sffsda.scenes import SceneComposer
from sffsda.scenes.composition import paste
from tests.collages import batches_of, drawn, extent, sampler_of, samples
from tests.helpers import edited_labels, factory_config


def view(*rows):
    table = torch.tensor(rows, dtype=torch.float32).view(-1, 6)
    return Instances(
        (99, 99),
        pred_boxes=Boxes(table[:, :4]),
        scores=table[:, 4],
        pred_classes=table[:, 5].long(),
    )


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


def pasted(scene, origin, place):
    sampler = sampler_of({Domain.SOURCE: [scene], Domain.TARGET: [origin]}, 100)

    def recipe(first, draw, dice):
        labels = sampler.whole(torch.tensor([1])).labels
        return paste(first, labels, labels, torch.tensor([place]).float(), torch.tensor([True]))

    return samples(batches_of(sampler, recipe, {Domain.SOURCE: 1}))[0]


@pytest.mark.parametrize("place", [[20, 30, 80, 70], [5, 5, 17, 13]])
def test_a_pasted_object_fills_its_box(place, tmp_path):
    origin = drawn(tmp_path / "object.png", (64, 64), ([10, 20, 46, 44], 2, 255))
    scene = pasted(drawn(tmp_path / "scene.png", (100, 100)), origin, place)
    np.testing.assert_allclose(scene.boxes, [place], atol=1e-4)
    np.testing.assert_allclose(extent(scene.image[..., 0] > 64), place, atol=1)
    assert scene.classes.tolist() == [2]


def test_a_hidden_object_loses_its_box_and_a_half_hidden_one_is_not_background(tmp_path):
    beside, half, hidden = [70, 70, 90, 90], [40, 20, 80, 40], [25, 25, 35, 35]
    scene = drawn(tmp_path / "scene.png", (100, 100), (beside, 0, 0), (half, 1, 0), (hidden, 2, 0))
    origin = drawn(tmp_path / "object.png", (40, 40), ([0, 0, 40, 40], 3, 0))
    scene = pasted(scene, origin, [20, 20, 60, 60])
    assert scene.classes.tolist() == [0, 3]
    np.testing.assert_allclose(scene.ignored, [half], atol=1e-4)


def test_scenes_show_generated_objects_at_the_surveyed_size(tmp_path):
    background = drawn(tmp_path / "target.png", (200, 200))
    background["annotations"] = [annotation([0, 0, 20, 20], 0, crowd=True)]
    generated = drawn(tmp_path / "generated.png", (64, 64), ([8, 8, 56, 56], 0, 255))
    sampler = sampler_of({Domain.TARGET: [generated], Domain.UNLABELLED: [background]}, 100)
    cfg, sizes = factory_config("demo-ssd", "SFFSDA.SCENES.MAX_OBJECTS", 1), []

    def scenes(count, **options):
        composer = SceneComposer(cfg, sampler, **options)
        return samples(
            batches_of(sampler, lambda _, __, dice: composer(count, dice), {Domain.TARGET: 1})
        )

    for scene in scenes(200):
        assert scene.ignored.tolist() == [[0, 0, 10, 10]]
        assert scene.image.any() == len(scene.boxes)
        for box in scene.boxes:
            np.testing.assert_allclose(extent(scene.image[..., 0] > 64), box, atol=1.5)
            sizes.append(np.sqrt((box[2:] - box[:2]).prod()))
    assert np.median(sizes) == pytest.approx(10, rel=0.15)
    assert not any(scene.image.any() for scene in scenes(10, left_out=[0]))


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
