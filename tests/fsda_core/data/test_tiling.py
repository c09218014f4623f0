import json

import cv2
import numpy as np
import pytest
from PIL import Image

from asyfod.config import method_config_file
from fsda_core.checkpoint import load_config
from fsda_core.data import Dataset, Domain, load_dataset, tiling
from fsda_core.data.dataset import annotation, to_coco
from fsda_core.report import contact_sheet
from tests.collages import batches_of, sampler_of, samples, unchanged
from tests.helpers import TINY_MODEL, fsda


def squares(width, height, side, seed=0):
    """A black frame with white squares that do not touch, and their corners."""
    rng, image, boxes = np.random.default_rng(seed), np.zeros((height, width, 3), np.uint8), []
    for y in range(0, height - 3 * side, 3 * side):
        for x in range(0, width - 3 * side, 3 * side):
            x0, y0 = np.array([x, y]) + rng.integers(side, size=2)
            image[y0 : y0 + side, x0 : x0 + side] = 255
            boxes.append([int(v) for v in (x0, y0, x0 + side, y0 + side)])
    return image, boxes


def write_frames(folder, count, size=(1500, 900), side=20):
    records = []
    for index in range(count):
        image, boxes = squares(*size, side, index)
        Image.fromarray(image).save(folder / f"{index}.png")
        record = {"file_name": f"{index}.png", "width": size[0], "height": size[1]}
        records.append(record | {"annotations": [annotation(box, 0) for box in boxes]})
    (labels := folder / "frames.json").write_text(
        json.dumps(to_coco(Dataset("", records, ["a"], [1])))
    )
    return labels


@pytest.mark.parametrize(
    ("frame", "side", "scale"),
    [(4000, 30, 2 / 3), (4000, 10, 1), (4000, 100, None), (700, 6, None), (640, 30, None)],
)
def test_the_scale_follows_from_the_boxes(frame, side, scale):
    record = {"width": frame, "height": 300, "annotations": [annotation([0, 0, side, side], 0)]}
    assert tiling.choose_scale(Dataset("", [record], ["a"], [1]), 640) == pytest.approx(scale)


def test_crops_fit_their_boxes_whatever_the_cache_and_reach_every_frame(tmp_path):
    dataset = tiling.at_scale(load_dataset(write_frames(tmp_path, 20, (400, 300))), 0.5)
    sampler, steps = sampler_of({Domain.SOURCE: dataset.records}, 64), range(40)
    small, large = (batches_of(sampler, unchanged, {Domain.SOURCE: 4}, x) for x in (0, 10**9))
    for sample, cached in zip(samples(small, steps), samples(large, steps), strict=True):
        np.testing.assert_array_equal(sample.image, cached.image)
        assert sample.image.shape == (64, 64, 3) and len(sample.boxes)
        for x0, y0, x1, y1 in sample.boxes.round().astype(int):
            assert (sample.image[y0 + 1 : y1 - 1, x0 + 1 : x1 - 1] > 200).all()
    assert len({file for step in steps for file in large.files(step)}) == 20


def test_a_checkpoint_keeps_its_tiles_or_says_that_it_does_not(tmp_path, caplog):
    def train(name, data, *overrides):
        fsda(
            *("train", "--config-file", method_config_file("source-only"), *TINY_MODEL),
            *("DATASETS.TRAIN", data, "OUTPUT_DIR", tmp_path / name, "SOLVER.MAX_ITER", 1),
            *("SOLVER.IMS_PER_BATCH", 2, "INPUT.MAX_SIZE_TRAIN", 128, *overrides),
        )
        return load_config(tmp_path / name / "model_final.pth").INPUT

    tiled = train("tiled", write_frames(tmp_path, 2))
    assert (tiled.TILES.FRAME, tiled.MAX_SIZE_TEST, tiled.TILES.OVERLAP) == (1500, 1500, 32)
    start = "MODEL.WEIGHTS", tmp_path / "tiled/model_final.pth"
    # By themselves, these boxes would be large enough for whole frames.
    (tmp_path / "larger").mkdir()
    kept = train("kept", write_frames(tmp_path / "larger", 2, (600, 400), 40), *start)
    assert kept.TILES.FRAME == kept.MAX_SIZE_TEST == 600 and "will not" not in caplog.text
    (tmp_path / "close").mkdir()
    whole = train("whole", write_frames(tmp_path / "close", 2, (600, 400), 100), *start)
    assert (whole.TILES.FRAME, whole.MAX_SIZE_TEST) == (0, 128)
    assert "reads frames in tiles, and this run's model will not" in caplog.text


def test_a_contact_sheet_shows_small_objects_inside_their_boxes(tmp_path):
    sheet = np.asarray(contact_sheet(load_dataset(write_frames(tmp_path, 1, (3000, 900)))))
    white = (sheet > 250).all(2)
    sides = cv2.connectedComponentsWithStats(white.astype(np.uint8))[2][1:, 2]
    assert 12 <= np.median(sides) <= 20


def with_classes(frame, *classes):
    """Each class is the side and the number of its squares."""
    boxes = [annotation([0, 0, x, x], i) for i, (x, n) in enumerate(classes) for _ in range(n)]
    return Dataset("", [{"width": frame, "height": 300, "annotations": boxes}], ["a", "b"], [1, 2])


@pytest.mark.parametrize(("small", "scale"), [(10, 0.8), (2, None)])
def test_the_smallest_class_decides_unless_it_is_a_slip(small, scale):
    dataset = with_classes(2000, (100, 90), (25, small))
    assert tiling.choose_scale(dataset, 640) == pytest.approx(scale)
    assert tiling.choose_scale(dataset, 640, per_class=False) is None


@pytest.mark.parametrize(
    ("frame", "classes", "side"),
    [
        (1024, [(64, 5)], 512),
        (1024, [(200, 90), (64, 5)], 512),
        (1024, [(400, 90), (64, 5)], 352),  # the large ones must fit into a crop
        (1024, [(900, 90), (64, 5)], 256),  # but not at the cost of the small ones
        (1024, [(700, 5)], 224),
        (320, [(10, 5)], 384),
        (1024, [(10, 5)], 640),
    ],
)
def test_the_long_side_follows_from_the_smallest_class(frame, classes, side):
    assert tiling.choose_side(with_classes(frame, *classes), 32) == side
