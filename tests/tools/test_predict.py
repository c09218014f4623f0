import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from PIL import Image
from torchvision.ops import box_convert, box_iou

from fsda_core.checkpoint import load_config, load_detector
from fsda_core.data import load_dataset
from fsda_core.data.images import read_image
from fsda_core.engine import Predictor
from fsda_core.inference import detect_image, detect_records
from tests.helpers import error_of, fsda
from tests.tools.test_export import saved

TILES = ["INPUT.TILES.FRAME", 1280, "INPUT.TILES.OVERLAP", 64, "INPUT.MAX_SIZE_TEST", 1280]


def predicted(model, images, out, *flags):
    fsda("predict", model, images, "--out", out, *flags)
    return json.loads((out / "predictions.json").read_text())


def patchwork(scenes, file, rows, columns):
    """A frame of copies of one image, and its objects."""
    record = max(load_dataset(scenes.source).records, key=lambda x: len(x["annotations"]))
    image, boxes = read_image(record), [box["bbox"] for box in record["annotations"]]
    Image.fromarray(np.tile(image, (rows, columns, 1))).save(file)
    cells = torch.cartesian_prod(torch.arange(columns), torch.arange(rows))
    corners = (cells * torch.tensor(image.shape[1::-1])).repeat(1, 2)
    return (corners[:, None] + torch.tensor(boxes)).flatten(0, 1)


def recall(rows, objects):
    boxes = box_convert(torch.tensor([row["bbox"] for row in rows]).view(-1, 4), "xywh", "xyxy")
    return (box_iou(objects, boxes) > 0.5).any(1).float().mean()


@pytest.mark.parametrize("tiled", [False, True])
def test_a_crowd_is_not_capped_unless_the_user_asks(tiled, scenes, tmp_path):
    objects = patchwork(scenes, frame := tmp_path / "crowd.bmp", 6, 6)
    model = saved(tmp_path / "model.pth", "demo-yolo", *(TILES if tiled else []))
    size = 160 if tiled else 960
    rows = predicted(model, frame, tmp_path / "all", "--size", size)
    assert len(objects) > 200 and recall(rows, objects) > 0.8
    assert len(Predictor(model, size=size)(frame)) == len(rows)
    best = predicted(model, frame, tmp_path / "7", "--size", size, "TEST.DETECTIONS_PER_IMAGE", 7)
    assert [row["score"] for row in best] == [row["score"] for row in rows[:7]]


@pytest.mark.parametrize("model", ["demo-yolo", "demo-ssd"])
@pytest.mark.parametrize("shape", [(1, 20), (9, 1)])
def test_a_panorama_is_cut_and_not_crushed(model, shape, scenes, tmp_path):
    objects = patchwork(scenes, frame := tmp_path / "panorama.bmp", *shape)
    rows = predicted(model, frame, tmp_path / "out")
    assert recall(rows, objects) > 0.7 and len(rows) < 2 * len(objects)


@pytest.mark.parametrize("name", ["demo-yolo", "demo-ssd"])
def test_size_is_a_tiles_side_and_keeps_the_scale(name, scenes, tmp_path):
    objects = patchwork(scenes, frame := tmp_path / "frame.bmp", 3, 4)
    model = saved(tmp_path / "model.pth", name, *TILES)
    rows = predicted(model, frame, tmp_path / "own")
    assert recall(rows, objects) > 0.7
    assert predicted(model, frame, tmp_path / "160", "--size", 160) == rows
    assert recall(predicted(model, frame, tmp_path / "256", "--size", 256), objects) > 0.7
    found = DefaultPredictor(load_config(model))(np.asarray(Image.open(frame))[..., ::-1].copy())
    assert (box_iou(objects, found["instances"].pred_boxes.tensor.cpu()) > 0.5).any(1).sum() > 30


@pytest.mark.parametrize("model", ["demo-yolo", "demo-ssd"])
def test_for_scoring_gives_what_eval_only_scores(model, scenes, tmp_path):
    settings = "MODEL.WEIGHTS", model, "DATASETS.TEST", scenes.test, "OUTPUT_DIR", tmp_path
    fsda("train", "--eval-only", *settings)
    scored = json.loads(next(tmp_path.glob("eval/*/coco_instances_results.json")).read_text())
    assert predicted(model, scenes.test, tmp_path / "a", "--for-scoring") == scored != []
    both = "--for-scoring", "--threshold", 0.5, "--out", tmp_path / "b"
    assert "--threshold" in error_of("predict", model, scenes.test, *both)


def test_for_scoring_takes_the_split_that_is_scored(scenes, tmp_path):
    for split, record in zip(("train", "val"), load_dataset(scenes.test).records, strict=False):
        (folder := tmp_path / "set" / split).mkdir(parents=True)
        shutil.copy(record["file_name"], folder)
    rows = predicted("demo-yolo", tmp_path / "set", tmp_path / "out", "--for-scoring")
    assert {Path(row["file_name"]).parent.name for row in rows} == {"val"}


@pytest.mark.parametrize("name", ["demo-yolo", "demo-ssd"])
def test_an_images_result_does_not_depend_on_its_batch(name, scenes, tmp_path):
    for index, record in enumerate(load_dataset(scenes.source).records[:6]):
        image = np.tile(read_image(record), (1, 5, 1))[: 160 - 9 * index, : (150, 800)[index == 2]]
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    detector, records = load_detector(name), load_dataset(tmp_path).records
    threads = torch.get_num_threads()
    for record, together in zip(records, detect_records(detector, records), strict=True):
        alone = detect_image(detector, read_image(record))
        assert len(alone) == len(together) > 0
        torch.testing.assert_close(together.scores, alone.scores, atol=1e-4, rtol=0)
        gaps = torch.cdist(together.pred_boxes.tensor, alone.pred_boxes.tensor, p=torch.inf)
        assert gaps.amin(1).max() < 0.01
    assert torch.get_num_threads() == threads


def test_a_run_that_is_stopped_anywhere_can_be_repeated(scenes, tmp_path, monkeypatch):
    expected = predicted("demo-yolo", scenes.shots, tmp_path / "whole")
    pictures, replace = len(list(tmp_path.glob("whole/pictures/*"))), Path.replace
    for stop_at in (2, pictures + 1, pictures + 2, pictures + 3):
        out, killed, moves = tmp_path / f"{stop_at}", tmp_path / f"killed{stop_at}", []

        def stopping(path, target, stop_at=stop_at, out=out, killed=killed, moves=moves):
            moves.append(path)
            if len(moves) == stop_at:
                shutil.copytree(out, killed)  # as a kill would leave it
                raise OSError("stopped")
            return replace(path, target)

        with monkeypatch.context() as patched:
            patched.setattr(Path, "replace", stopping)
            assert "stopped" in error_of("predict", "demo-yolo", scenes.shots, "--out", out)
        for folder in (out, killed):
            assert predicted("demo-yolo", scenes.shots, folder) == expected
            assert sorted(p.name for p in folder.iterdir()) == ["pictures", "predictions.json"]
            assert len(list(folder.glob("pictures/*"))) == pictures
    assert "already holds" in error_of("predict", "demo-yolo", scenes.shots, "--out", out)
