import itertools
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from fsda_core.checkpoint import load_detector
from fsda_core.data import Role, load_dataset
from fsda_core.engine import Predictor
from fsda_core.errors import UserError
from fsda_core.evaluation.embeddings import embed_boxes
from fsda_core.suggestion import cover
from tests.helpers import error_of, faster_rcnn_run, fsda


def test_each_choice_adds_the_most_that_any_image_can():
    torch.manual_seed(0)
    resemblance, weights = torch.rand(9, 30), torch.rand(30)

    def worth(rows):
        return sum(weight * max(resemblance[rows, i]) for i, weight in enumerate(weights))

    chosen = cover(resemblance, weights, 9)
    assert sorted(chosen) == list(range(9))
    for count, other in itertools.product(range(4), range(9)):
        assert worth(chosen[: count + 1]) >= worth([*chosen[:count], other])


def test_an_embedding_is_of_the_pixels_in_its_box():
    image = np.zeros((90, 300, 3), np.uint8)
    image[:, :150, 0] = image[45:, 150:, 1] = image[:45, 150:, 2] = 255
    boxes = torch.tensor([[10.0, 10, 130, 80], [170, 55, 290, 85], [170, 5, 290, 35]])
    detector = load_detector("demo-yolo", ["MODEL.DEVICE", "cpu"])
    detector.features = lambda images: {"pixels": images}
    embeddings = embed_boxes(detector, lambda features: [features["pixels"]], image, boxes)
    torch.testing.assert_close(embeddings, torch.eye(3))


@pytest.mark.parametrize("model", ["demo-yolo", "demo-ssd"])
def test_suggestions_skip_copies_and_open_as_shots(model, scenes, tmp_path):
    originals = sorted(scenes.test.with_suffix("").iterdir())[:3]
    for day, file in itertools.product("abc", originals):
        (tmp_path / "images" / day).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "images" / day)
    fsda("suggest", model, tmp_path / "images", "-n", 3, "--out", out := tmp_path / "out")

    shots, predictor = (
        load_dataset(shutil.move(out, tmp_path / "moved"), Role.SHOTS),
        Predictor(model),
    )
    assert shots.classes == ["car", "person", "sign"]
    assert sorted(r["file_name"][-8:] for r in shots.records) == [f.name for f in originals]
    for record in shots.records:
        assert "moved" in record["file_name"]
        found = predictor(record["file_name"])
        assert [box["category_id"] for box in record["annotations"]] == found.pred_classes.tolist()
        boxes = [box["bbox"] for box in record["annotations"]]
        np.testing.assert_allclose(boxes, found.pred_boxes.tensor, atol=0.06)


def test_a_detectron2_detector_suggests_drafts_that_cvat_takes(scenes, tmp_path):
    cfg = faster_rcnn_run(tmp_path)
    fsda("suggest", cfg.MODEL.WEIGHTS, scenes.test, "-n", 2, "--out", out := tmp_path / "out")
    content = json.loads((out / "annotations/instances_default.json").read_text())
    predictor = Predictor(cfg.MODEL.WEIGHTS)
    counts = [len(predictor(out / "images" / image["file_name"])) for image in content["images"]]
    assert len(counts) == 2 and len(content["annotations"]) == sum(counts) > 0
    assert content["licenses"] == [] and all(
        a["segmentation"] == [] for a in content["annotations"]
    )


def test_images_in_which_nothing_is_found_are_still_chosen_from(tmp_path):
    (folder := tmp_path / "images").mkdir()
    for name, colour in zip("abc", ("black", "black", "white"), strict=True):
        Image.new("RGB", (50, 40), colour).save(folder / f"{name}.png")
    fsda("suggest", "demo-yolo", folder, "-n", 2, "--out", out := tmp_path / "out")
    content = json.loads((out / "annotations/instances_default.json").read_text())
    assert {image["file_name"] for image in content["images"]} == {"a.png", "c.png"}
    assert "already holds" in error_of("suggest", "demo-yolo", folder, "-n", 2, "--out", out)
    assert "from 1 to 3" in error_of("suggest", "demo-yolo", folder, "--out", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_the_predictor_refuses_what_is_not_one_rgb_image(scenes):
    predictor = Predictor("demo-ssd")
    for image in (np.zeros((9, 9), np.uint8), np.zeros((9, 9, 3)), scenes.test):
        with pytest.raises(UserError, match=r"uint8 RGB|several images"):
            predictor(image)
