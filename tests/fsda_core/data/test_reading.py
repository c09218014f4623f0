import json

import numpy as np
import pytest
from detectron2.data.datasets import register_coco_instances
from PIL import ExifTags, Image

from fsda_core.data import load_dataset
from fsda_core.data.images import read_image
from fsda_core.errors import UserError


@pytest.fixture
def content(tmp_path):
    Image.new("RGB", (40, 30)).save(tmp_path / "a.png")
    return {
        "images": [{"id": 0, "file_name": "a.png", "width": 40, "height": 30}],
        "categories": [{"id": 7, "name": "dog"}, {"id": 3, "name": "cat"}],
        "annotations": [{"id": 0, "image_id": 0, "category_id": 3, "bbox": [2, 4, 10, 20.5]}],
    }


def read(content, path, encoding="utf-8"):
    path.write_text(json.dumps(content), encoding=encoding)
    return load_dataset(path)


def boxes(dataset):
    return [
        (dataset.classes[box["category_id"]], box["bbox"])
        for record in dataset.records
        for box in record["annotations"]
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("section", "fields"),
    [
        ("annotations", {}),
        ("annotations", {"image_id": "0", "category_id": 3.0, "iscrowd": "0"}),
        ("annotations", {"bbox": ["2", "4", "10", "20.5"]}),
        ("annotations", {"bbox": [12, 24.5, -10, -20.5]}),
        ("annotations", {"segmentation": [[1, 2]]}),
        ("images", {"width": None, "height": 0}),
        ("images", {"file_name": ".\\a.png"}),
    ],
)
def test_ordinary_variations_give_the_same_box(content, tmp_path, section, fields, encoding):
    content[section][0].update(fields)
    dataset = read(content, tmp_path / "labels.json", encoding)
    assert boxes(dataset) == [("cat", [2, 4, 12, 24.5])]
    assert (dataset.records[0]["width"], dataset.records[0]["height"]) == (40, 30)
    assert dataset.category_ids == [7, 3]


def test_boxes_are_clipped_and_empty_ones_reported(content, tmp_path, caplog):
    first = content["annotations"][0]
    content["annotations"] = [first | {"bbox": b} for b in ([-5, 20, 20, 20], [50, 0, 5, 5])]
    assert boxes(read(content, tmp_path / "labels.json")) == [("cat", [0, 20, 15, 30])]
    assert "skipped 1 boxes" in caplog.text


def test_a_name_listed_twice_is_one_class_with_the_id_in_use(content, tmp_path):
    content["categories"].append({"id": 9, "name": " Cat"})
    content["categories"][1]["supercategory"] = "Cat"
    dataset = read(content, tmp_path / "labels.json")
    assert (dataset.classes, dataset.category_ids) == (["dog", "cat"], [7, 3])


def test_training_records_follow_the_runs_classes_and_drop_crowds(content, tmp_path):
    content["annotations"].append(content["annotations"][0] | {"category_id": 7, "iscrowd": 1})
    (record,) = read(content, tmp_path / "labels.json").records_for(["bird", "fish", "CAT"])
    assert [box["category_id"] for box in record["annotations"]] == [2]


@pytest.mark.parametrize(
    ("labels", "folder"),
    [
        ("labels.json", "images"),
        ("train.json", "train"),
        ("annotations/instances_val2017.json", "val2017"),
        ("annotations/instances_default.json", "images"),
    ],
)
def test_images_are_found_in_the_customary_places(content, tmp_path, labels, folder):
    for path in (tmp_path / folder, (tmp_path / labels).parent):
        path.mkdir(exist_ok=True)
    image = (tmp_path / "a.png").rename(tmp_path / folder / "a.png")
    assert read(content, tmp_path / labels).records[0]["file_name"] == str(image)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: c["images"].clear(), "is empty"),
        (lambda c: c.pop("images"), "not a COCO file"),
        (lambda c: c["images"].append(c["images"][0]), r"images\[1\]: another image"),
        (lambda c: c["images"][0].update(file_name="b.png"), r"1 of its 1 images .* b\.png"),
        (lambda c: c["images"][0].update(width=80, height=60), "is 40x30, but .* 80x60"),
        (lambda c: c["annotations"][0].pop("bbox"), r"annotations\[0\]: the field 'bbox'"),
        (lambda c: c["annotations"][0].update(bbox=[1, 2, 3]), r"\[x, y, width, height\]"),
        (lambda c: c["annotations"][0].update(bbox=[1, 2, 3, float("nan")]), "finite"),
        (lambda c: c["annotations"][0].update(bbox=[0.5, 0.5, 0.2, 0.6]), "fractions"),
        (lambda c: c["annotations"][0].update(bbox=[20, 10, 35, 28]), r"fit as \[x0, y0, x1, y1"),
        (lambda c: c["annotations"][0].update(category_id=4), "no category has the id '4'"),
        (lambda c: c["annotations"][0].update(image_id=4), "no image has the id '4'"),
        (lambda c: c["annotations"].append(None), r"annotations\[1\]: expected an object"),
    ],
)
def test_mistakes_are_named(content, tmp_path, edit, message):
    edit(content)
    with pytest.raises(UserError, match=message):
        read(content, tmp_path / "labels.json")


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png", "turned.tif", "turned.webp"])
def test_exif_rotation_is_applied_and_labels_must_agree(content, tmp_path, name):
    pixels = np.zeros((40, 30, 3), np.uint8)
    pixels[:20] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # shown turned clockwise: the top goes to the right
    Image.fromarray(pixels).save(tmp_path / name, exif=exif)
    content["images"][0]["file_name"] = name
    image = read_image(read(content, tmp_path / "labels.json").records[0])
    assert image.shape == (30, 40, 3)
    assert image[:, :15].max() < 30
    assert image[:, 25:].min() > 225

    content["images"][0].update(width=30, height=40)
    with pytest.raises(UserError, match="is 40x30"):
        read(content, tmp_path / "labels.json")


def test_a_half_turn_leaves_no_trace_in_the_size_so_the_file_is_named(content, tmp_path, caplog):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.new("RGB", (40, 30)).save(tmp_path / "a.png", exif=exif)
    assert boxes(read(content, tmp_path / "labels.json")) == [("cat", [2, 4, 12, 24.5])]
    assert f"turns or mirrors 1 images ({tmp_path / 'a.png'})" in caplog.text


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK"])
def test_any_8_bit_mode_reads_as_rgb(tmp_path, mode):
    Image.new("RGB", (4, 3), (102,) * 3).convert(mode).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(
        read_image(load_dataset(tmp_path).records[0]), np.full((3, 4, 3), 102)
    )


def test_a_folder_gives_its_visible_images(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("b.JPG", "sub/ä b.png"):
        Image.new("RGB", (4, 3)).save(tmp_path / name)
    (tmp_path / "._b.JPG").write_bytes(b"resource fork")
    dataset = load_dataset(tmp_path)
    assert [r["file_name"] for r in dataset.records] == [
        f"{tmp_path}/b.JPG",
        f"{tmp_path}/sub/ä b.png",
    ]
    assert not dataset.labelled


def test_a_folder_follows_links_once_and_leaves_out_earlier_predictions(tmp_path):
    for name in ("elsewhere/a.jpg", "in/out/pictures/a.jpg", "in/pictures/b.jpg"):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.new("RGB", (4, 3)).save(tmp_path / name)
    (tmp_path / "in/out/predictions.json").write_text("[]")
    for link in ("link", "same"):
        (tmp_path / "in" / link).symlink_to(tmp_path / "elsewhere")
    files = [record["file_name"] for record in load_dataset(tmp_path / "in").records]
    assert files == [f"{tmp_path}/in/link/a.jpg", f"{tmp_path}/in/pictures/b.jpg"]


def test_a_registered_set_reads_like_its_file(content, tmp_path):
    from_file = read(content, tmp_path / "labels.json")
    register_coco_instances("pets", {}, str(tmp_path / "labels.json"), str(tmp_path))
    registered = load_dataset("pets")
    assert boxes(registered) == boxes(from_file)
    assert dict(zip(registered.classes, registered.category_ids, strict=True)) == {
        "dog": 7,
        "cat": 3,
    }
