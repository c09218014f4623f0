"""Everything in a set's files is used or named in a problem, and nothing stands in for it."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from fsda_core.data.classes import find_classes, merge_classes
from fsda_core.data.commands import check_data
from tests.helpers import fsda
from tests.label_writers import CLASSES, Writer, random_scenes

ROW = "0 0.4 0.5 0.4 0.2"
BOX = [20, 20, 40, 10]  # that row, in the 100x50 images
CORNERS = 'xtl="20" ytl="20" xbr="60" ybr="30"'
TURNED = [35, 5, 10, 40]  # by a quarter, about its centre


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "set").mkdir()
    monkeypatch.chdir(tmp_path / "set")


def write(files):
    for name, content in files.items():
        (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))


def images(*names, size=(100, 50), **options):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size).save(name, **options)


def labelled(*names, row=ROW):
    images(*names)
    write({Path(name.replace("images", "labels")).with_suffix(".txt"): row for name in names})


def turned_image(name):
    """Stored as 100x50 and shown as 50x100."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    images(name, exif=exif)


def coco(*names, size=(100, 50), **fields):
    return {
        "images": [
            {"id": i, "file_name": name, "width": size[0], "height": size[1]}
            for i, name in enumerate(names)
        ],
        "annotations": [
            {"image_id": i, "category_id": 1, "bbox": BOX} | fields for i in range(len(names))
        ],
        "categories": [{"id": 1, "name": "car"}],
    }


def voc(*names, extra=""):
    box = "<bndbox><xmin>20</xmin><ymin>20</ymin><xmax>60</xmax><ymax>30</ymax></bndbox>"
    objects = "".join(f"<object><name>{name}</name>{box}{extra}</object>" for name in names)
    return f"<annotation>{objects}</annotation>"


def region(kind="rectanglelabels", **value):
    shape = {"x": 20, "y": 40, "width": 40, "height": 20} if kind.startswith("rect") else {}
    value = shape | ({kind: ["car"]} if kind.endswith("labels") else {}) | value
    return {"type": kind, "original_width": 100, "original_height": 50, "value": value}


def task(*results, image="/data/upload/1/a.png"):
    return {"id": 1, "data": {"image": image}, "annotations": [{"result": list(results)}]}


@pytest.fixture
def check(capsys):
    """The report, with its problems as one text."""

    def run(*arguments):
        capsys.readouterr()
        try:
            fsda("data", "check", *arguments, "--json")
        except SystemExit as stop:
            assert stop.code == 1
        report = json.loads(capsys.readouterr().out)
        return report | {"problems": "\n".join(report["problems"])}

    return run


def converted(*arguments):
    """Each image's boxes: the class, then x, y, width and height."""
    fsda("data", "convert", *arguments, out := Path("../out.json"))
    content = json.loads(out.read_text())
    out.unlink()
    return {
        image["file_name"].removeprefix("set/"): [
            [content["categories"][box["category_id"] - 1]["name"], *np.round(box["bbox"], 3)]
            + ["crowd"] * box["iscrowd"]
            for box in content["annotations"]
            if box["image_id"] == image["id"]
        ]
        for image in content["images"]
    }


def cars(*names):
    return {name: [["car", *BOX]] for name in names}


MASK = {"iscrowd": 1, "segmentation": {"counts": [1], "size": [50, 100]}}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (MASK | {"attributes": {"occluded": False}}, BOX),
        (MASK | {"attributes": {"rotation": 90}}, BOX),  # a mask's box is that of what it covers
        (MASK | {"attributes": {"is_crowd": True}}, [*BOX, "crowd"]),
        (MASK, [*BOX, "crowd"]),
        ({"segmentation": [], "attributes": {"rotation": 90.0}}, TURNED),
    ],
)
def test_cvats_coco(fields, expected):
    images("a.png")
    write({"l.json": coco("a.png", **fields)})
    assert converted("l.json") == {"a.png": [["car", *expected]]}


@pytest.mark.parametrize(
    "extra",
    [
        "<attributes><attribute><name>rotation</name><value>270.0</value></attribute></attributes>",
        "<robndbox><cx>40</cx><cy>25</cy><w>40</w><h>10</h><angle>1.5707963</angle></robndbox>",
    ],
)
def test_voc_with_a_rotation(extra):
    images("a.png")
    write({"a.xml": voc("car", extra=extra)})
    assert converted(".") == {"a.png": [["car", *TURNED]]}


def test_our_coco_has_what_cvat_requires():
    images("a.png")
    write({"a.xml": voc("car")})
    fsda("data", "convert", ".", "out.json")
    content = json.loads(Path("out.json").read_text())
    assert (content["licenses"], content["annotations"][0]["segmentation"]) == ([], [])


def test_the_subsets_of_a_cvat_project_are_splits(check):
    images("images/Train/a.png", "images/Validation/a.png")
    items = [
        f'<image name="a.png" subset="{subset}"><box label="{label}" {CORNERS}/></image>'
        for subset, label in (("Train", "car"), ("Validation", "bus"))
    ]
    write({"annotations.xml": f"<annotations>{''.join(items)}</annotations>"})
    assert check(".") == {"images": 2, "boxes": 2, "classes": {"car": 1, "bus": 1}, "problems": ""}
    assert check(".", "--as", "test")["classes"] == {"bus": 1}
    assert converted(".") == cars("images/Train/a.png")


def test_the_frames_between_a_tracks_keyframes_are_not_background(check):
    def video(*shapes):
        boxes = "".join(f'<box frame="{n}" outside="{out}" {CORNERS}/>' for n, out in shapes)
        content = f'<meta><task><size>4</size></task></meta><track label="car">{boxes}</track>'
        write({"annotations.xml": f"<annotations>{content}</annotations>"})
        return check(".")

    images(*(f"images/frame_00000{number}.PNG" for number in range(4)))
    assert "no shape since frame 0" in video((0, 0), (3, 0))["problems"]
    assert video((0, 0), (1, 1), (3, 0))["problems"] == ""


def test_a_cvat_project_of_videos_has_every_frame_of_each_task(check):
    def video(id, subset, width, more=""):
        size = f"<original_size><width>{width}</width><height>50</height></original_size>"
        return f"<task><id>{id}</id><size>2</size><subset>{subset}</subset>{more}{size}</task>"

    def track(id, subset, frame):
        attributes = f'label="car" task_id="{id}" subset="{subset}"'
        return f'<track {attributes}><box frame="{frame}" {CORNERS}/></track>'

    def project(width, second_frame=3):
        step = "<start_frame>1</start_frame><frame_filter>step=5</frame_filter>"
        tasks = video(3, "Test", width) + video(1, "Train", 100) + video(2, "Train", 100, step)
        tracks = track(1, "Train", 0) + track(2, "Train", second_frame) + track(3, "Test", 0)
        meta = f"<meta><project><tasks>{tasks}</tasks></project></meta>"
        write({"annotations.xml": f"<annotations>{meta}{tracks}</annotations>"})

    train = [f"images/Train/frame_00000{number}.PNG" for number in (0, 1, 3, 8)]
    images(*train, "images/Test/frame_000000.PNG", "images/Test/frame_000001.PNG")
    project(100)
    assert check(".") == {"images": 6, "boxes": 3, "classes": {"car": 3}, "problems": ""}
    assert converted(".") == dict.fromkeys(train, []) | cars(train[0], train[2])  # noqa: RUF024
    Path(train[1]).unlink()  # as when a frame is deleted in CVAT
    assert check(".")["problems"].startswith("warning: .: left out 1 frames")
    project(200)
    assert "is 100x50, but its labels say 200x50" in check(".")["problems"]
    project(100, second_frame=0)
    assert "the tasks 1 and 2 both have" in check(".")["problems"]


LABEL_STUDIO = {"info": {"contributor": "Label Studio"}}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (coco("a.jpg", bbox=[10, 70, 20, 25]), [10, 70, 20, 25]),
        (coco("a.jpg", bbox=[10, 10, 20, 25]) | LABEL_STUDIO, [10, 10, 20, 25]),
        (coco("a.jpg", segmentation=[[20, 20, 60, 20, 60, 30]]) | LABEL_STUDIO, [10, 40, 20, 20]),
        ([task(region(), image="a.jpg")], [10, 40, 20, 20]),
        (coco("a.jpg", bbox=[10, 10, 20, 25]), None),
        (coco("a.jpg", bbox=[70, 10, 20, 25]) | LABEL_STUDIO, None),
    ],
)
def test_an_unturned_size_with_upright_boxes(check, content, expected):
    turned_image("a.jpg")
    write({"l.json": content})
    if expected:
        assert converted("l.json") == {"a.jpg": [["car", *expected]]}
    else:
        assert "swap the labels' width and height. If not, remove" in check("l.json")["problems"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ([task(region())], BOX),
        (task(region(), image="/data/local-files/?d=images%2Fa.png"), BOX),
        ([task(region(), image="/data/upload/1/0a1b2c3d-a.png")], BOX),
        ([task(region(), image="s3://bucket/day/a.png?signature=1")], BOX),
        ([task(region(x=40, y=10, rotation=90))], [30, 5, 10, 40]),  # about the first corner
        ([task(region("polygonlabels", points=[[20, 40], [60, 40], [30, 60]]))], BOX),
        ([task(region("ellipselabels", x=40, y=50, radiusX=20, radiusY=10, rotation=90))], TURNED),
        ([task(region("rectangle") | {"id": "x"}, region("labels") | {"id": "x"})], BOX),
        ([{"image": "a.png", "annotation_id": 1, "label": [region()["value"]]}], BOX),
    ],
)
def test_label_studios_json(content, expected):
    images("images/a.png")
    write({"export.json": content})
    assert converted("export.json") == converted(".") == {"images/a.png": [["car", *expected]]}


def test_label_studio_uses_one_annotation_and_names_what_it_leaves(check):
    images("a.png", "b.png", "c.png", "d.png")
    several = task(region(), region("brushlabels", rle=[0]))
    several["annotations"][0]["updated_at"] = "2024-02-01"
    several["annotations"].append({"result": [region(x=1)], "updated_at": "2024-01-01"})
    skipped = task(image="b.png") | {"annotations": [{"result": [], "was_cancelled": True}]}
    drafted = task(image="c.png") | {"annotations": [], "predictions": [{"result": [region()]}]}
    write({"export.json": [several, skipped, drafted, task(image="d.png")]})
    assert converted("export.json") == cars("a.png") | {"d.png": []}
    problems = check("export.json")["problems"]
    assert all(text in problems for text in ("with several", "1 brushlabels", "(b.png, c.png)"))


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,100,50,car,20,20,60,30\nb.png",
        "sep=;\nYMax;XMax;YMin;XMin;Label;File Name\n30,0;60;20;20;car;a.png\n;;;;;\n;;;;;b.png",
        "image\tlabel\tx\ty\twidth\theight\na.png\tcar\t20\t20\t40\t10\nb.png",
        'Boxes\n\nimage, class, x_center, y_center, w, h\n"a.png", "car", 40, 25, 40, 10\nb.png',
        "image_name,label_name,bbox_x,bbox_y,bbox_width,bbox_height\na.png,car,20,20,40,10\nb.png",
        "name,class,xmin,ymin,xmax,ymax\na.png,car,20,20,60,30\nb.png",
        "Frame,Label,xmin,xmax,ymin,ymax\na.png,car,20,60,20,30\nb.png",
    ],
)
def test_csv_files(check, text):
    images("train/a.png", "train/b.png")
    write({"train/_annotations.csv": text})
    assert converted("train") == cars("train/a.png") | {"train/b.png": []}
    assert check("train")["problems"] == ""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,20,20,60,30,car", "has no header"),
        ("file,class,x1,y1,x2,y2\na.png,car,20,20,60", "line 2: '' is not a finite number"),
        ("file,class,x1,y1,x2,y2\na.png,car,20,5,20,60,30", "line 2: it has more cells"),
        ("file;class;x1;y1;x2;y2\na.png;car;20;20;1.230;30", "thousands or decimals"),
        ("file,class,x1,y1,x2,y2\na.png,car,.2,.4,.6,.6", "look like fractions"),
        ("file,class,x1,y1,x2,y2,angle\na.png,car,20,20,60,30,9", "not read 1 columns (angle)"),
    ],
)
def test_what_a_csv_file_leaves_open_is_named(check, text, message):
    images("a.png")
    write({"l.csv": text})
    assert message in check("l.csv")["problems"]


@pytest.mark.parametrize("heading", ["split", "Set"])
def test_a_column_of_splits(check, heading):
    images("a.png", "b.png")
    rows = "a.png,car,20,20,60,30,TRAIN\nb.png,bus,20,20,60,30,TEST"
    write({"l.csv": f"file,class,x1,y1,x2,y2,{heading}\n{rows}"})
    assert_divided(check)


def test_an_image_listed_twice_counts_once(check):
    images("a.png")
    write({"l.json": coco("a.png", "./a.png")})
    assert converted("l.json") == cars("a.png")
    assert "1 duplicate boxes" in check("l.json")["problems"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{}", ["K", "k"]),
        ("K: white\nk: black", ["white", "black"]),
        ("k: black", ["K", "black"]),
        ("K: NULL", ["k"]),
        ("K: Null\nk: K", ["K"]),
    ],
)
def test_classes_that_differ_by_case_in_one_file(text, expected):
    labelled("yolo/a.png", row=f"{ROW}\n1{ROW[1:]}")
    images("voc/a.png")
    write({"yolo/classes.txt": "K\nk", "voc/a.xml": voc("K", "k"), "map.yaml": text})
    for data in ("yolo", "voc"):
        (boxes,) = converted("--class-map", "map.yaml", data).values()
        assert [name for name, *_ in boxes] == expected


def test_between_files_an_exact_match_comes_first(check):
    assert find_classes(["k", "K", "CAR"], ["K", "car", "k"]) == [2, 0, 1]
    assert find_classes(["k", "K"], ["K"]) == [None, 0]
    assert merge_classes(["K", "car"], ["k", "K", "Car"]) == ["K", "car", "k"]
    images("a.png", "b.png")
    write({"a.xml": voc("car"), "b.xml": voc("Car")})
    assert check(".")["classes"] == {"car": 2}
    assert "merged 1 pairs of names that differ only by case" in check(".")["problems"]


def test_the_names_of_yolo_classes(check):
    labelled("day1/images/a.png", "day2/images/a.png")
    write({"classes.txt": "# my classes\ncat\ndog", "day2/classes.txt": "dog\ncat"})
    assert check(".")["classes"] == {"cat": 1, "dog": 1}
    write({"classes.txt": "#cat\ndog"})
    assert "classes.txt, line 1" in check(".")["problems"]
    Path("classes.txt").unlink()
    write({"data.yaml": "train: [day1/images, day2/images]\nnc: 2"})
    assert check(".")["classes"] == {"0": 1, "dog": 1}
    write({"data.yaml": "train: [day1/images, day2/images]\nnames: [cat, dog]"})
    assert "name different classes" in check(".")["problems"]
    write({"data.yaml": "train: day1/images\ntrain: day2/images\nnames: [cat, dog]"})
    assert "train, at line 1, comes twice" in check("data.yaml")["problems"]


def test_two_lists_with_the_same_names():
    labelled("a/images/1.png", "b/images/1.png")
    write({"a/train.txt": "./images/1.png", "b/train.txt": "./images/1.png"})
    write({"data.yaml": "train: [a/train.txt, b/train.txt]\nnames: [car]"})
    assert converted("data.yaml") == cars("a/images/1.png", "b/images/1.png")


def test_any_image_format_is_labelled_and_no_label_file_vanishes(check):
    labelled("images/train/a.jp2", "images/train/b.ppm")
    write({"labels/train/c.txt": ROW, "labels/extra/d.txt": ROW, "old.json": coco("x.png")})
    write({"data.yaml": "train: images/train\nnames: [car]"})
    report = check(".")
    assert (report["images"], report["boxes"]) == (2, 2)
    assert all(name in report["problems"] for name in ("c.txt", "d.txt", "old.json"))
    labelled("images/train/e.png")
    write({"a.txt": "images/train/a.jp2\nimages/train/b.ppm", "b.txt": "images/train/e.png"})
    write({"data.yaml": "train: a.txt\nval: b.txt\nnames: [car]"})
    problems = check("data.yaml", "--as", "source")["problems"]
    assert "left out 1 label files with no image in the set (labels/train/c.txt)" in problems


POSE = f"{ROW} .3 .45 .5 .45 .3 .55 .5 .55"


@pytest.mark.parametrize(
    ("row", "setting", "expected"),
    [
        (f"{ROW} 3", "", BOX),
        ("0 .2 .4 .6 .4 .6 .6 .2 .6 17", "", BOX),
        ("0 .4 .4 .6 .4 .6 .6 .4 .6", "", [40, 20, 20, 10]),
        (POSE, "kpt_shape: [4, 2]", BOX),
        (POSE, "task: segment", [30, 10, 20, 17.5]),
        (POSE, "", "could be either"),
        (f"{POSE}\n{ROW} .3 .45 .5 .45 .3 .55 .9 .9", "", "could be either"),
        (f"{ROW} .3 .45 2 0 0 0", "", "could be either"),
        (f"{ROW} .3 .45 .93 .5 .45 .88", "", "could be either"),
        (f"{ROW} 0.9", "", "confidence 0.9"),
        (f"{ROW} 0.9 7", "", "confidence 0.9"),
        (f"{ROW}  # parked", "", BOX),
    ],
)
def test_yolo_rows_with_more_columns(check, row, setting, expected):
    labelled("images/a.png", row=row)
    write({"data.yaml": f"train: images\nnames: [car]\n{setting}"})
    if isinstance(expected, str):
        assert expected in check("data.yaml")["problems"]
    else:
        assert converted("data.yaml") == {"images/a.png": [["car", *expected]]}


INDEXES = [
    {"data.yaml": "train: images/train\nvalidation: images/val\ntest: null\nnames: [car, bus]"},
    {
        "data.yaml": "Train: Train.txt\nValidation: Validation.txt\nnames: [car, bus]\npath: .",
        "Train.txt": "data/images/train/a.png",
        "Validation.txt": "data/images/val/b.png",
    },
    {"classes.txt": "car\nbus"},
    {"classes.txt": "// two\ncar  # or van\nbus"},
    {"data.yaml": "train: images/train\neval: images/val\nnames: [car, bus]"},
]


@pytest.mark.parametrize("index", INDEXES)
def test_splits_however_they_are_spelt(check, index):
    labelled("images/train/a.png")
    labelled("images/val/b.png", row=f"1{ROW[1:]}")
    write(index)
    for arguments, classes in (
        (["."], {"car": 1, "bus": 1}),
        ([".", "--as", "source"], {"car": 1}),
        ([".", "--as", "test"], {"bus": 1}),
        ([".::split=val", "--as", "source"], {"bus": 1}),
    ):
        report = check(*arguments)
        assert (report["classes"], report["problems"]) == (classes, "")


def assert_divided(check, data="."):
    for role, classes in (("source", {"car": 1}), ("test", {"bus": 1})):
        report = check(data, "--as", role)
        assert (report["images"], report["classes"], report["problems"]) == (1, classes, "")


@pytest.mark.parametrize(
    "folders", [("training_set", "test_set"), ("Drone-train", "Drone-val"), ("train", "valdata")]
)
def test_folders_whose_names_end_in_a_split(check, folders):
    labelled(f"{folders[0]}/a.png")
    labelled(f"{folders[1]}/b.png", row=f"1{ROW[1:]}")
    write({"names.yaml": "names: [car, bus]"})
    assert_divided(check)
    assert_divided(check, "names.yaml")


def test_one_such_folder_is_no_split(check):
    labelled("night_train/a.png", "day/b.png")
    write({"classes.txt": "car"})
    assert check(".", "--as", "test")["images"] == 2


KITTI = "{} 0 0 0 20 20 60 30 1 1 1 1 1 1 1"


@pytest.mark.parametrize(
    "files",
    [
        {"labels/a.txt": ROW, "labels/b.txt": f"1{ROW[1:]}", "classes.txt": "car\nbus"}
        | {"train.txt": "C:\\set\\images\\a.png", "val.txt": "./images/b.png"},
        {"Annotations/a.xml": voc("car"), "Annotations/b.xml": voc("bus")}
        | {"ImageSets/Main/train.txt": "a", "ImageSets/Main/test.txt": "b"},
        {"labels/a.txt": KITTI.format("car"), "labels/b.txt": KITTI.format("bus")}
        | {"ImageSets/train.txt": "a", "ImageSets/val.txt": "b"},
    ],
)
def test_lists_divide_a_folder_and_the_one_around_it(check, files):
    images("inner/images/a.png", "inner/images/b.png")
    write({f"inner/{name}": text for name, text in files.items()})
    assert_divided(check)
    assert_divided(check, "inner")
    assert check(".")["images"] == 2


def test_lists_that_leave_a_label_out_or_open(check):
    labelled("a.png", "b.png", "c.png")
    write({"classes.txt": "car", "train.txt": "a.png", "val.txt": "b.png"})
    assert "1 label files that are in no list (c)" in check(".", "--as", "test")["problems"]
    labelled("more/b.png")
    assert "several label files called b" in check(".", "--as", "test")["problems"]


def test_cvats_darknet_export_calls_any_task_train(check):
    labelled("obj_train_data/a.png")
    write({"obj.data": "train = data/train.txt\nnames = data/obj.names", "obj.names": "car"})
    write({"train.txt": "data/obj_train_data/a.png"})
    report = check(".", "--as", "test")
    assert (report["boxes"], report["problems"]) == (1, "")


def test_folders_with_capitals():
    images("Images/a.png")
    write({"Labels/a.txt": ROW, "data.yaml": "train: Images\nnames: [car]"})
    assert converted("data.yaml") == converted("Images") == cars("Images/a.png")


@pytest.mark.parametrize(
    "text",
    [
        voc("car").replace("object>", "Object>"),
        voc("car")
        .replace("<object>", "<objects><object>")
        .replace("</obj", "</object></obj")
        .replace("t></ann", "ts></ann"),
    ],
)
def test_voc_objects_wherever_they_are(text):
    images("a.png")
    write({"a.xml": text})
    assert converted(".") == cars("a.png")


def test_a_voc_object_with_two_boxes():
    images("a.png")
    other = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>4</xmax><ymax>6</ymax></bndbox>"
    write({"a.xml": voc("car", extra=other)})
    assert converted(".") == {"a.png": [["car", *BOX], ["car", 1, 2, 3, 4]]}


def test_json_min_has_a_row_for_each_annotation_and_for_each_open_task(check):
    images("a.png", "b.png")
    rows = [
        {"image": "a.png", "annotation_id": x, "updated_at": day, "label": [region(x=x)["value"]]}
        for x, day in ((20, "2024-02-01"), (21, "2024-01-01"))
    ]
    write({"export.json": [{"image": "b.png"}, *rows]})
    assert converted("export.json") == cars("a.png")
    assert "never submitted (b.png)" in check("export.json")["problems"]


def test_a_coco_class_without_boxes_stays_apart_from_its_twin():
    images("a.png")
    content = coco("a.png")
    content["categories"].append({"id": 2, "name": "Car", "supercategory": "Car"})
    write({"l.json": content, "map.yaml": "Car: null"})
    assert converted("--class-map", "map.yaml", "l.json") == cars("a.png")


def test_a_folder_of_exports_has_splits_and_convert_says_which_it_leaves(check, caplog):
    images("train/a.png", "valid/b.png")
    write({"train/_annotations.json": coco("a.png"), "valid/_annotations.json": coco("b.png")})
    assert converted(".::split=val") == cars("valid/b.png")
    assert converted(".") == cars("train/a.png")
    assert "left out the splits valid" in caplog.text
    assert check(".") == {"images": 2, "boxes": 2, "classes": {"car": 2}, "problems": ""}
    assert "has no split val" in check("train/_annotations.json::split=val")["problems"]
    assert "not Foggy Cityscapes" in check("train::fog=0.01")["problems"]


@pytest.mark.parametrize("format", ["yolo_yaml", "darknet", "voc", "cityscapes"])
def test_a_training_split_is_no_test_set_unless_named(check, format):
    data = getattr(Writer(Path.cwd(), random_scenes(0, 2)), format)()
    assert "no split val or test, only train" in check(data, "--as", "test")["problems"]
    assert check(f"{data}::split=train", "--as", "test")["images"] == 2


@pytest.mark.parametrize("missing", ["../valid/images", "/content/valid/images", "valid/images"])
def test_no_folder_stands_in_for_a_missing_split(check, missing):
    labelled("images/train/a.png")
    for train in ("train: images/train", ""):
        write({"data.yaml": f"{train}\nval: {missing}\nnames: [car]"})
        report = check("data.yaml", "--as", "test")
        assert report["images"] == 0
        assert f"names {missing}, which is not there" in report["problems"]


def test_an_export_inside_another_reads_only_its_own(check):
    labelled("train/images/a.png", "test/images/a.png", "inner/train/images/a.png")
    write({"inner/data.yaml": "train: ../train/images\ntest: ../test/images\nnames: [car]"})
    assert converted("inner/data.yaml") == cars("inner/train/images/a.png")
    assert "which is not there" in check("inner/data.yaml", "--as", "test")["problems"]
    images("images/a.png", "images/b.png", "inner/images/a.png")
    write({"inner/l.json": coco("a.png", "b.png")})
    assert "1 of its 2 images are not in" in check("inner/l.json")["problems"]


@pytest.mark.parametrize("format", ["coco", "foreign coco", "yolo", "list"])
@pytest.mark.parametrize("only_some", [False, True])
def test_an_image_of_another_folder_never_stands_in_unsaid(check, format, only_some):
    images("images/1.png", "images/cam1/2.png" if only_some else "images/2.png")
    names = ["cam2/1.png", "cam1/2.png"]
    files = {
        "coco": {"l.json": coco(*names)},
        "foreign coco": {"l.json": coco(*(f"C:\\set\\{name}" for name in names))},
        "yolo": {"labels/cam2/1.txt": ROW, "labels/cam1/2.txt": ROW},
        "list": {"l.txt": "\n".join(names), "labels/1.txt": ROW, "labels/2.txt": ROW},
    }[format]
    write(files | {"classes.txt": "car", **({"labels/cam1/2.txt": ROW} if only_some else {})})
    problems = check("." if format == "yolo" else next(iter(files)))["problems"]
    first = problems.splitlines()[0]
    assert first.startswith("error" if only_some else "warning")
    assert "cam2/1" in first and "images/1.png" in first


def test_another_extension_is_named(check):
    images("a.png")
    write({"l.json": coco("a.jpg")})
    assert "under another name or extension (a.jpg as" in check("l.json")["problems"]


@pytest.mark.parametrize("score", ["", " 0.9"])
@pytest.mark.parametrize("name", ["class 2", "class 1", "traffic light", "Car", "2wheeler", "7"])
def test_kitti_names(name, score):
    images("image_2/0.png")
    write({"label_2/0.txt": f"{name} 0.00 0 -1.5 20 20 60 30 1 1 1 1 1 1 1{score}"})
    assert converted(".") == {"image_2/0.png": [[name, *BOX]]}


def test_each_of_several_sets_is_named(check):
    images("p.png")
    write({"all.json": coco("p.png"), "p.json": {"shapes": []}, "z.csv": "file,class,x,y,w,h"})
    assert "such as all.json, p.json, z.csv" in check(".")["problems"]


def damage(kind, scenes, format, folder):
    """Writes the set with one mishap to its first image, and returns its path."""
    boxes = scenes[0].boxes
    if kind == "repeated box":
        boxes.append(boxes[0])
    elif kind == "box outside":
        boxes.append((0, -9, -9, -3, -3))
    data = getattr(Writer(folder, scenes), format)()
    image = next(folder.rglob("0.im*.png"))
    if kind == "no image":
        image.unlink()
    elif kind == "damaged image":
        image.write_bytes(image.read_bytes()[:60])
    elif kind == "other image format":
        Image.open(image).save(image.with_suffix(".ppm"))
        image.unlink()
    elif kind == "image in a subfolder":
        (image.parent / "more").mkdir()
        image.rename(image.parent / "more" / image.name)
    elif kind == "not in its list":
        for file in folder.rglob("train.txt"):
            file.write_text(file.read_text().partition("\n")[2])
    return data


MISHAPS = [
    *("repeated box", "box outside", "no image", "damaged image"),
    *("other image format", "image in a subfolder", "not in its list"),
]


@pytest.mark.parametrize("format", Writer.FORMATS)
def test_each_label_is_in_the_result_or_in_a_problem(tmp_path, format):
    for seed, kind in enumerate(MISHAPS * 2):
        scenes = random_scenes(seed)
        findings = check_data(damage(kind, scenes, format, tmp_path / str(seed)))
        problems = "\n".join(findings.summary()["problems"])
        found = {Path(r["file_name"]).name[:4]: r["annotations"] for r in findings.dataset.records}
        for scene in scenes:
            left = [(CLASSES[index], *corners) for index, *corners in scene.boxes]
            for box in found.get(scene.stem, ()):  # fails on a box that was never written
                name = findings.dataset.classes[box["category_id"]]
                left.remove((name, *np.round(box["bbox"], 2)))
            assert not left or (scene is scenes[0] and scene.stem in problems), (kind, problems)
            assert len(set(map(str, found.get(scene.stem, ())))) == len(found.get(scene.stem, ()))
