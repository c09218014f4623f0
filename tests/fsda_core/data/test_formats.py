import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from fsda_core.config import get_cfg
from fsda_core.data import Role, load_dataset
from fsda_core.data.commands import check_data
from fsda_core.errors import UserError
from tests.helpers import shared
from tests.label_writers import CLASSES, ODDITIES, Scene, Writer, random_scenes

ONE = [Scene("a", (100, 50), [(0, 10, 10, 30, 20)])]


def boxes(dataset):
    return [
        (dataset.classes[box["category_id"]], pytest.approx(box["bbox"], abs=1e-6))
        for record in dataset.records
        for box in record["annotations"]
    ]


def assert_reads_back(folder, format, seed, oddities):
    scenes = random_scenes(seed)
    findings = check_data(getattr(Writer(folder, scenes, oddities), format)())
    problems = findings.summary()["problems"]
    if "another computer" in oddities:
        problems = [p for p in problems if not re.match("warning: .*(dropped the|took C:)", p)]
    assert problems == []
    dataset = findings.dataset
    assert [(r["width"], r["height"]) for r in dataset.records] == [s.size for s in scenes]
    assert [len(r["annotations"]) for r in dataset.records] == [len(s.boxes) for s in scenes]
    expected = [(CLASSES[index], corners) for scene in scenes for index, *corners in scene.boxes]
    assert [(name.lower(), corners) for name, corners in boxes(dataset)] == expected
    assert len(dataset.box_counts()) == len({name for name, _ in expected})


@pytest.mark.parametrize("oddity", [None, *ODDITIES])
@pytest.mark.parametrize("format", Writer.FORMATS)
def test_each_oddity_reads_as_a_clean_file_does(tmp_path, format, oddity):
    assert_reads_back(tmp_path, format, 0, [oddity])


@pytest.mark.parametrize("seed", range(1, 9))
@pytest.mark.parametrize("format", Writer.FORMATS)
def test_random_labels_with_random_oddities_read_back(tmp_path, format, seed):
    oddities = np.random.default_rng(seed).permutation(ODDITIES)[: seed + 2]
    assert_reads_back(tmp_path, format, seed, oddities.tolist())


@pytest.mark.parametrize("format", Writer.FORMATS)
def test_boxes_are_clipped_or_skipped_and_the_image_folder_can_be_named(tmp_path, format):
    scene = Scene("a", (100, 50), [(0, -10, 10, 30, 60), (1, 5, 5, 5, 20), (2, 5, 5, 9, 9)])
    data = getattr(Writer(tmp_path / "set", [scene]), format)()
    (image,) = (tmp_path / "set").rglob("*.png")
    (tmp_path / "elsewhere").mkdir()
    if format == "yolo_yaml":  # which lists its images by their folder
        shutil.copy(image, tmp_path / "elsewhere")
    else:
        image.rename(tmp_path / "elsewhere" / image.name)
    findings = check_data(f"{data}::images={tmp_path / 'elsewhere'}")
    assert boxes(findings.dataset) == [("car", [0, 10, 30, 50]), ("bicycle", [5, 5, 9, 9])]
    assert findings.dataset.folder() == tmp_path / "elsewhere"
    assert ["clipped 1" in w or "skipped 1" in w for w in findings.problems.warnings] == [True] * 2


SAMPLES = ["coco_from_cvat.json", "cvat.xml", "voc", "darknet", "darknet/obj.data", "labelme"]


@pytest.mark.parametrize("sample", SAMPLES)
def test_real_tools_files_agree(sample):
    def table(name):
        dataset = load_dataset(shared(f"data/formats/{name}"))
        assert len(dataset.records) == 100
        return sorted(
            (
                record["file_name"],
                dataset.classes[box["category_id"]],
                np.round(box["bbox"], 2).tolist(),
            )
            for record in dataset.records
            for box in record["annotations"]
        ), sum(dataset.scored_counts().values())

    (ours, scored), (expected, _) = table(sample), table("coco_from_voc.json")
    assert len(ours) == 273
    assert ours == expected
    assert scored == (273 - 38 if sample == "voc" else 273)  # only VOC's files mark difficult boxes


@pytest.mark.parametrize(
    "row",
    [
        "0 0.1 0.2 0.3 0.2 0.3 0.4 0.1 0.4",
        "0.0\t0.2\t0.3\t0.2\t0.2",
        "0 0,2 0,3 0,2 0,2",
        "0,0.2,0.3,0.2,0.2",
        "# comment\n0, 0.2, 0.3, 2e-1, 0.2",
    ],
)
def test_yolo_rows(tmp_path, row):
    Writer(tmp_path, ONE).yolo_folder()
    (tmp_path / "a.txt").write_text(row)
    assert boxes(load_dataset(tmp_path)) == [("car", [10, 10, 30, 20])]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("3 0.2 0.3 0.2 0.2", "no class 3 among the 3 names"),
        ("0 20 15 20 10", "fractions of the image, not pixels"),
        ("0 0.2 0.3 0.2 0.2 0.9", "a row is a class and x, y, width, height"),
        ("0 0.2 0.3 nan 0.2", "'nan' is not a finite number"),
    ],
)
def test_a_bad_yolo_row_is_named_with_its_line(tmp_path, row, message):
    Writer(tmp_path, ONE).yolo_folder()
    (tmp_path / "a.txt").write_text(f"0 0.5 0.5 0.1 0.1\n\n{row}\n")
    with pytest.raises(UserError, match=rf"a\.txt, line 3: .*{message}"):
        load_dataset(tmp_path)


def test_yolo_names_must_be_there_and_agree_and_stay_text(tmp_path):
    Writer(tmp_path, ONE).yolo_folder()
    (tmp_path / "data.yaml").write_text("names: [no, 007]")
    with pytest.raises(UserError, match="name different classes"):
        load_dataset(tmp_path)
    (tmp_path / "classes.txt").unlink()
    assert load_dataset(tmp_path).classes == ["no", "007"]
    (tmp_path / "data.yaml").unlink()
    with pytest.raises(UserError, match=r"Put a classes\.txt"):
        load_dataset(tmp_path)


def test_a_role_or_an_option_chooses_the_split(tmp_path):
    scenes = random_scenes(0, 5)
    for split, part in (("train", scenes[:3]), ("valid", scenes[3:])):
        list(Writer(tmp_path, part).yolo_rows(f"{split}/labels/", f"{split}/images"))
    # As Roboflow writes it.
    lines = "train: ../train/images", "val: ../valid/images", "test: ../test/images"
    data = Writer(tmp_path, []).write("data.yaml", *lines, f"names: {CLASSES}")
    for name, role, count in (
        (data, Role.SOURCE, 3),
        (tmp_path, Role.TEST, 2),
        (data, Role.ANY, 5),
        (f"{data}::split=val", Role.SOURCE, 2),
        (tmp_path / "valid", Role.SHOTS, 2),
        (tmp_path / "valid" / "images", Role.SHOTS, 2),
    ):
        dataset = load_dataset(name, role)
        assert (len(dataset.records), dataset.format) == (count, "YOLO")
    with pytest.raises(UserError, match="no split dev, only train, val, test"):
        load_dataset(f"{data}::split=dev")
    # A damaged index must not leave the folder to be read whole, test images and all.
    (tmp_path / "classes.txt").write_text("\n".join(CLASSES))
    data.write_text(data.read_text() + "\t[")
    with pytest.raises(UserError, match=r"data\.yaml is not a plain YAML"):
        load_dataset(tmp_path, Role.SOURCE)


@pytest.mark.parametrize(
    ("format", "suffix"),
    [
        ("yolo_folder", "txt"),
        ("yolo_yaml", "txt"),
        ("voc_folder", "xml"),
        ("voc", "xml"),
        ("labelme", "json"),
        ("kitti", "txt"),
    ],
)
def test_in_shots_no_label_file_leaves_out_and_an_empty_one_means_no_objects(
    tmp_path, format, suffix, caplog
):
    scenes = random_scenes(0)
    data = getattr(Writer(tmp_path, scenes), format)()
    next(tmp_path.rglob(f"1.im.{suffix}")).unlink()
    next(tmp_path.rglob(f"2.im.{suffix}")).write_text("")
    counts = [len(record["annotations"]) for record in load_dataset(data, Role.SHOTS).records]
    assert counts == [len(scenes[0].boxes), 0, 0]
    assert "left out 1 images with no label file" in caplog.text


def test_elsewhere_a_data_yaml_keeps_yolos_meaning_of_no_label_file(tmp_path):
    data = Writer(tmp_path, random_scenes(0)).yolo_yaml()
    (tmp_path / "labels/train/1.im.txt").unlink()
    assert [bool(r["annotations"]) for r in load_dataset(data, Role.SOURCE).records] == [1, 0, 1, 0]


def test_voc_with_one_line_a_stale_name_parts_and_a_difficult_box(tmp_path):
    Writer(tmp_path, ONE).voc()
    file = tmp_path / "Annotations/a.xml"
    part = "<part><name>wheel</name><bndbox><xmin>1</xmin></bndbox></part><difficult>1</difficult>"
    file.write_text(file.read_text().replace("a.png", "old.jpg").replace("<name>", part + "<name>"))
    (tmp_path / "ImageSets/Main/car_val.txt").write_text("a  1")
    train = f"{tmp_path}::split=train"
    for data in (train, tmp_path / "ImageSets/Main/car_val.txt", tmp_path / "Annotations", file):
        dataset = load_dataset(data, Role.TEST)
        assert boxes(dataset) == [("car", [10, 10, 30, 20])]
        assert (dataset.box_counts(), dataset.scored_counts()) == ({"car": 1}, {})


def test_cvats_other_shapes_and_its_tracks(tmp_path, caplog):
    for name in ("a.png", "frame_000007.PNG"):
        Image.new("RGB", (100, 50)).save(tmp_path / name, "PNG")
    (tmp_path / "a.xml").write_text(
        """<annotations><image name="a.png"><tag label="day"/><points label="eye" points="1,2"/>
        <polygon label="a" points="5,9;20,4;11,30"/>
        <ellipse label="b" cx="50" cy="20" rx="9" ry="4"/>
        <box label="c" xtl="40" ytl="20" xbr="60" ybr="30" rotation="90"/></image>
        <track label="d"><box frame="7" outside="0" xtl="1" ytl="2" xbr="3" ybr="4"/>
        <box frame="8" outside="1" xtl="1" ytl="2" xbr="3" ybr="4"/></track></annotations>"""
    )
    expected = [[5, 4, 20, 30], [41, 16, 59, 24], [45, 15, 55, 35], [1, 2, 3, 4]]
    assert boxes(load_dataset(tmp_path)) == list(zip("abcd", expected, strict=True))
    assert "skipped 1 points labels" in caplog.text and "skipped 1 tag" in caplog.text


def test_labelmes_other_shapes(tmp_path, caplog):
    Writer(tmp_path, ONE).labelme()
    shapes = [
        {"label": "a", "shape_type": "circle", "points": [[20, 20], [23, 24]]},
        {"label": "b", "group_id": 0, "points": [[1, 1], [5, 1], [5, 5]]},
        {"label": "b", "group_id": 0, "points": [[9, 9], [12, 9], [12, 14]]},
        {"label": "c", "shape_type": "line", "points": [[1, 1], [5, 5]]},
    ]
    (tmp_path / "a.json").write_text(json.dumps({"shapes": shapes}))
    assert boxes(load_dataset(tmp_path)) == [("a", [15, 15, 25, 25]), ("b", [1, 1, 12, 14])]
    assert "skipped 1 line labels" in caplog.text
    for text, message in (
        (json.dumps({"shapes": [shapes[0] | {"shape_type": "rect"}]}), "no shape_type 'rect'"),
        ('{"shapes": [', "not valid JSON"),
    ):
        (tmp_path / "a.json").write_text(text)
        with pytest.raises(UserError, match=message):
            load_dataset(tmp_path)


def test_kitti_drops_dont_care_and_passes_over_calibration(tmp_path):
    writer = Writer(tmp_path, ONE)
    writer.kitti()
    writer.write("training/calib/a.txt", "P0: " + "7.0e+02 " * 12)
    with (tmp_path / "training/label_2/a.txt").open("a") as file:
        file.write("DontCare -1 -1 -10 50 9 59 19 -1 -1 -1 -1000 -1000 -1000 -10\n")
    for data in ("", "training", "training/label_2", "training/image_2"):
        assert boxes(load_dataset(tmp_path / data)) == [("car", [10, 10, 30, 20])]


def test_foggy_cityscapes_with_groups(tmp_path):
    writer = Writer(tmp_path, ONE)
    writer.cityscapes()
    for level in ("0.01", "0.02"):
        writer.image(ONE[0], "leftImg8bit_foggy/train/ulm", f"_leftImg8bit_foggy_beta_{level}")
    file = next(tmp_path.rglob("*.json"))
    content = json.loads(file.read_text())
    car = content["objects"][0]
    content["objects"] += [car | {"label": "cargroup"}, car | {"deleted": 1}]
    file.write_text(json.dumps(content))
    for data, ending in (
        ("gtFine/train", "a_leftImg8bit.png"),
        ("leftImg8bit_foggy/train", "beta_0.02.png"),
        ("leftImg8bit_foggy::fog=0.01", "beta_0.01.png"),
    ):
        (record,) = load_dataset(tmp_path / data).records
        assert record["file_name"].endswith(ending)
        assert [box["iscrowd"] for box in record["annotations"]] == [0, 1]


def test_what_is_ambiguous_stops(tmp_path):
    Writer(tmp_path, ONE).yolo_folder()
    Image.new("RGB", (9, 9)).save(tmp_path / "a.jpg")
    with pytest.raises(UserError, match=r"could be a\.jpg or a\.png"):
        load_dataset(tmp_path)
    Writer(tmp_path, ONE).labelme()
    with pytest.raises(UserError, match=r"several sets of labels, such as a\.json, a\.txt"):
        load_dataset(tmp_path)
    assert len(load_dataset(tmp_path, Role.IMAGES).records) == 2

    images = [{"id": name, "file_name": f"/home/me/{name}/a.png"} for name in ("day", "night")]
    with pytest.raises(UserError, match="both lead to"):
        load_dataset(Writer(tmp_path, []).write_json("coco.json", {"images": images}))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Car: vehicle\nbicycle : vehicle", ["vehicle", "person", "vehicle"]),
        ("car: person\nperson: car\nbicycle:", ["person", "car"]),
        ('{"bicycle": "car", "*": null}', ["car", "car"]),
    ],
)
def test_a_class_map_renames_merges_and_drops(tmp_path, text, expected):
    scene = Scene("a", (100, 50), [(index, 10, 10, 30 + index, 20) for index in range(3)])
    cfg, writer = get_cfg(), Writer(tmp_path, [scene])
    cfg.DATASETS.CLASS_MAP = str(writer.write("map.yaml", text))
    assert [name for name, _ in boxes(load_dataset(writer.cvat(), cfg=cfg))] == expected
