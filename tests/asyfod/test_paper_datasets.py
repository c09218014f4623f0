from pathlib import Path

import pytest

from asyfod.paper_datasets import CAR_SHOTS, FOGGY_SHOTS
from fsda_core.data import load_dataset
from fsda_core.data.dataset import objects
from fsda_core.errors import UserError
from tests.paper_trees import CAR, PERSON, write_paper_trees


@pytest.fixture(scope="module", autouse=True)
def trees(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        root = write_paper_trees(tmp_path_factory.mktemp("datasets"))
        patch.setenv("DETECTRON2_DATASETS", str(root))
        yield


@pytest.mark.parametrize(
    ("name", "images", "counts"),
    [
        ("cityscapes_boxes_train", 18, {"person": 18, "car": 17}),
        ("foggy_shots", 8, {"person": 8, "car": 8}),
        ("foggy_val", 2, {"person": 2, "car": 1}),
        ("cityscapes_car_shots", 8, {"car": 8}),
        ("cityscapes_car_val", 1, {"car": 1}),
        ("sim10k_car", 3, {"car": 3}),
        ("kitti_car", 3, {"car": 3}),
        ("viped_person", 3, {"person": 3}),
        ("coco_person_shots", 60, {"person": 60}),
        ("coco_person_val", 2, {"person": 2}),
    ],
)
def test_each_set_has_the_authors_boxes_and_no_others(name, images, counts):
    dataset = load_dataset(name)
    assert (len(dataset.records), dataset.box_counts()) == (images, counts)
    for box in (box for record in dataset.records for box in objects(record)):
        expected = CAR if dataset.classes[box["category_id"]] == "car" else PERSON
        assert box["bbox"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "stems", "ending"),
    [("foggy_shots", FOGGY_SHOTS, "_foggy_beta_0.02"), ("cityscapes_car_shots", CAR_SHOTS, "")],
)
def test_the_shots_are_the_published_ones(name, stems, ending):
    files = [Path(record["file_name"]).name for record in load_dataset(name).records]
    assert files == [f"{stem}_leftImg8bit{ending}.png" for stem in stems]


def test_a_missing_download_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    with pytest.raises(UserError, match="kitti/training/label_2 is missing"):
        load_dataset("kitti_car")
