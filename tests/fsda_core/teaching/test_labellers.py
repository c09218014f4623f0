import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

from fsda_core.checkpoint import load_detector
from fsda_core.data import Dataset, load_dataset
from fsda_core.data.dataset import annotation
from fsda_core.teaching import Labeller, View, Vote, blend_statistics, with_missing_classes


class Patches(Labeller):
    """Each colour channel is a class. Its pixels above 127 are an object, which scores by them."""

    def __init__(self, classes=("red", "green", "blue")):
        self.classes = list(classes)

    def find(self, images):
        for image in list(images):  # it reads ahead, as a batch does
            rows = []
            for channel in range(len(self.classes)):
                ys, xs = np.nonzero(image[..., channel] > 127)
                if len(xs):
                    corners = xs.min(), ys.min(), xs.max() + 1, ys.max() + 1
                    rows.append([*corners, image[..., channel].max() / 250, channel])
            table = torch.tensor(rows, dtype=torch.float32).view(-1, 6)
            fields = {"scores": table[:, 4], "pred_classes": table[:, 5].long()}
            yield Instances(image.shape[:2], pred_boxes=Boxes(table[:, :4]), **fields)


def picture(height=40, width=60):
    image = np.zeros((height, width, 3), np.uint8)
    image[2:12, 4:20, 0], image[20:30, 5:15, 1], image[20:36, 22:30, 2] = 250, 200, 150
    return image


RED, GREEN, BLUE = CORNERS = [[4, 2, 20, 12], [5, 20, 15, 30], [22, 20, 30, 36]]


def record(path, image, boxes=()):
    Image.fromarray(image).save(path)
    return {"file_name": str(path), "width": 60, "height": 40, "annotations": list(boxes)}


def test_sure_finds_are_boxes_and_doubtful_ones_are_ignored_regions(tmp_path):
    records = [record(tmp_path / "a.png", picture(), [annotation([1, 1, 3, 3], 0)])]

    def boxes(*arguments):
        (labelled,) = Patches().label_records(records, *arguments)
        return labelled["annotations"]

    classes = ["Blue", "Green", "Red"]
    assert boxes(classes, 0.9) == [annotation(RED, 2)]
    assert boxes(classes, 0.9, 0.7) == [annotation(RED, 2), annotation(GREEN, 1, crowd=True)]
    assert boxes(["blue"], 0.5) == [annotation(BLUE, 0)]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("margin", [0, 0.3])
def test_a_view_gives_boxes_in_each_images_own_pixels(margin, mirrored):
    sizes = [(40, 60), (75, 33)]
    finds = list(View(Patches(), margin, mirrored).find(picture(*size) for size in sizes))
    assert [found.image_size for found in finds] == sizes
    assert [found.pred_boxes.tensor.tolist() for found in finds] == [CORNERS] * 2


def test_voters_classes_are_matched_by_name():
    labeller = Vote([Patches(["car", "bus"]), Patches(["Car", "van", "bus"])])
    assert labeller.classes == ["car", "bus", "van"]
    *finds, empty = labeller.find([*[picture()] * 10, np.zeros((9, 9, 3), np.uint8)])
    assert len(finds) == 10 and not len(empty)
    assert finds[-1].scores.tolist() == pytest.approx([1, 0.8 / 2, 0.6 / 2])
    assert finds[-1].pred_classes[[0, 2]].tolist() == [0, 1]


def test_missing_classes_are_added_from_the_easier_look_but_not_on_labelled_objects(tmp_path):
    own = annotation(GREEN, 0)
    dark = record(tmp_path / "dark.png", picture() // 4, [own])
    looks = [record(tmp_path / "twin.png", picture())]
    dataset = Dataset("set", [dark], ["car"], [1])
    filled = with_missing_classes(Patches(), dataset, ["green", "blue"], 0.5, looks)
    assert filled.classes == ["car", "green", "blue"]
    assert filled.records == [{**dark, "annotations": [own, annotation(BLUE, 2)]}]
    assert with_missing_classes(Patches(), dataset, ["blue"], 0.5).records == [dark]


def test_a_tiled_detectors_statistics_come_from_tiles(scenes):
    tiles = ["INPUT.TILES.FRAME", 32, "INPUT.MAX_SIZE_TRAIN", 64, "INPUT.MAX_SIZE_TEST", 64]
    detector, shapes = load_detector("demo-yolo", ["MODEL.DEVICE", "cpu", *tiles]), []
    detector.backbone.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    blend_statistics(detector, load_dataset(scenes.shots), 64, 16)
    assert shapes == [(32, 3, 64, 64)]
