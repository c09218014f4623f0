"""Small trees in the layouts that the papers' data sets are downloaded in."""

import json

import numpy as np
from PIL import Image

from asyfod.paper_datasets import CAR_SHOTS, FOGGY_SHOTS

WIDTH, HEIGHT = 96, 48
CAR, PERSON, OTHER = [8, 10, 40, 30], [50, 4, 62, 40], [66, 20, 90, 44]


def write_paper_trees(root):
    return _written(root, (_cityscapes, _sim10k, _kitti, _viped, _coco))


def write_voc_trees(root):
    return _written(root, [_voc])


def _written(root, writers):
    rng = np.random.default_rng(0)

    def write(name, text=None):
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.fromarray(rng.integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8)).save(path)
        else:
            path.write_text(text)

    for writer in writers:
        writer(write)
    return root


def _cityscapes(write):
    """In each split, `ulm_000001_000019` has a person and no single car."""
    others = ["ulm_000000_000019", "ulm_000001_000019"]
    for split, stems in {"train": [*FOGGY_SHOTS, *CAR_SHOTS, *others], "val": others}.items():
        for stem in stems:
            place = f"{split}/{stem.partition('_')[0]}/{stem}"
            write(f"cityscapes/leftImg8bit/{place}_leftImg8bit.png")
            for beta in (0.005, 0.01, 0.02):
                write(f"cityscapes/leftImg8bit_foggy/{place}_leftImg8bit_foggy_beta_{beta}.png")
            boxes = {"person": PERSON, "cargroup": OTHER, "sky": OTHER}
            boxes |= {} if stem == others[1] else {"car": CAR}
            objects = [
                {"label": label, "polygon": [[x0, y0], [x1, y0], [x1, y1]]}
                for label, (x0, y0, x1, y1) in boxes.items()
            ]
            content = {"imgWidth": WIDTH, "imgHeight": HEIGHT, "objects": objects}
            write(f"cityscapes/gtFine/{place}_gtFine_polygons.json", json.dumps(content))


def _voc_objects(boxes):
    return "".join(
        f"<object><name>{name}</name><difficult>{hard}</difficult><bndbox><xmin>{x0}</xmin>"
        f"<ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
        for name, hard, (x0, y0, x1, y1) in boxes
    )


def _voc(write):
    """Each test set's images show a cat and a difficult car, a car, and a person."""
    contents = [[("cat", 0, CAR), ("car", 1, OTHER)], [("car", 0, CAR)], [("person", 0, PERSON)]]
    splits = {"VOC2007": {"trainval": 3, "test": 3}, "VOC2012": {"trainval": 3}}
    splits["clipart"] = {"train": 14, "test": 3}
    splits["comic"] = splits["watercolor"] = {"train": 7, "test": 3, "extra": 2}
    for folder, counts in splits.items():
        for split, count in counts.items():
            stems = [f"{split}{index}" for index in range(count)]
            write(f"{folder}/ImageSets/Main/{split}.txt", "\n".join(stems))
            for index, stem in enumerate(stems):
                boxes = [("cat", 0, [1] * 4)] if split == "extra" else contents[index % 3]
                write(f"{folder}/JPEGImages/{stem}.jpg")
                text = f"<filename>{stem}.jpg</filename>{_voc_objects(boxes)}"
                write(f"{folder}/Annotations/{stem}.xml", f"<annotation>{text}</annotation>")


def _sim10k(write):
    objects = _voc_objects([("person", 0, PERSON), ("car", 0, CAR), ("car", 1, OTHER)])
    for stem in range(3384643, 3384646):
        write(f"sim10k/VOC2012/JPEGImages/{stem}.jpg")
        text = f"<annotation><filename>{stem}.jpg</filename>{objects}</annotation>"
        write(f"sim10k/VOC2012/Annotations/{stem}.xml", text)


def _kitti(write):
    rows = [
        f"{name} 0.00 0 -1.57 {' '.join(map(str, box))} 1.5 1.6 3.9 0.5 1.7 20.0 -1.6"
        for name, box in [("Van", OTHER), ("DontCare", PERSON), ("Car", CAR)]
    ]
    for index in range(4):  # the last has no car
        write(f"kitti/training/image_2/{index:06d}.png")
        write(f"kitti/training/label_2/{index:06d}.txt", "\n".join(rows[: 3 if index < 3 else 2]))


def _viped(write):
    x0, y0, x1, y1 = np.array(PERSON) / ([WIDTH, HEIGHT] * 2)
    for stem in ("seq_10_0", "seq_10_1", "seq_10_10", "seq_10_101", "seq_20_15", "seq_3_20"):
        write(f"ViPeD/imgs/train/{stem}.jpg")
        write(
            f"ViPeD/bbs/train/{stem}.txt", f"0 {(x0 + x1) / 2} {(y0 + y1) / 2} {x1 - x0} {y1 - y0}"
        )


def _coco(write):
    """Every other image has a person."""
    for split, count in (("train2017", 130), ("val2017", 4)):
        images, boxes = [], []
        for index in range(count):
            write(f"coco/{split}/{(name := f'{index:012d}.jpg')}")
            images.append({"id": index, "file_name": name, "width": WIDTH, "height": HEIGHT})
            for category, (x0, y0, x1, y1) in [(3, CAR), (1, PERSON)][: 1 + index % 2]:
                box = {"id": len(boxes), "image_id": index, "category_id": category, "iscrowd": 0}
                boxes.append({**box, "bbox": [x0, y0, x1 - x0, y1 - y0]})
        categories = [{"id": 1, "name": "person"}, {"id": 3, "name": "car"}]
        content = {"images": images, "annotations": boxes, "categories": categories}
        write(f"coco/annotations/instances_{split}.json", json.dumps(content))
