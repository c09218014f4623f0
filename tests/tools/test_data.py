import json
import shutil

import pytest
from PIL import Image

from fsda_core.data import load_dataset
from tests.helpers import TINY_BATCH, TINY_MODEL, fsda
from tests.label_writers import CLASSES, Scene, Writer, random_scenes


def test_check_lists_every_problem_at_once(tmp_path, capsys):
    scenes = [Scene(stem, (100, 50), [(0, 10, 10, 30, 20), (1, 5, 5, 9, 9)]) for stem in "abcde"]
    data = Writer(tmp_path / "set", scenes).yolo_folder()
    (data / "a.txt").write_text("0 0.5 0.5 0.1 0.1\n7 0.5 0.5 0.1 0.1\n0 x\n")
    (data / "b.png").write_bytes((data / "b.png").read_bytes()[:-60])
    (data / "c.png").unlink()
    (data / "d.txt").unlink()
    with pytest.raises(SystemExit, match="1"):
        fsda("data", "check", data, "--json", "--sheet", tmp_path / "sheet.png")
    report = json.loads(capsys.readouterr().out)
    problems = report.pop("problems")
    assert report == {"images": 2, "boxes": 3, "classes": {"car": 2, "person": 1}}
    places = ["a.txt, line 2", "a.txt, line 3", "1 of its 4 images", "b.png", "left out 1 images"]
    assert [place in text for place, text in zip(places, problems, strict=True)] == [True] * 5
    assert Image.open(tmp_path / "sheet.png").size == (802, 200)


def test_convert_writes_coco_that_moves_with_its_images_and_replaces_nothing(tmp_path):
    data = Writer(tmp_path / "a" / "set", random_scenes(0)).voc()
    fsda("data", "convert", data, tmp_path / "a/out/labels.json")
    before = load_dataset(data).digest()
    with pytest.raises(SystemExit, match="exists"):
        fsda("data", "convert", data, tmp_path / "a/out/labels.json")
    moved = shutil.move(tmp_path / "a", tmp_path / "b")
    assert (
        load_dataset(moved / "out/labels.json").box_counts()
        == load_dataset(moved / "set").box_counts()
    )
    assert load_dataset(moved / "set").digest() == before


def test_shots_are_seeded_cover_the_classes_and_leave_the_rest(tmp_path):
    scenes = [Scene(str(i), (50, 50), [({7: 1, 31: 2}.get(i, 0), 5, 5, 20, 20)]) for i in range(40)]
    data, drawn = Writer(tmp_path / "set", scenes).cvat(), []
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        fsda("data", "shots", data, "-n", 4, "--seed", seed, "--out", tmp_path / f"{name}.json")
        shots, rest = (load_dataset(tmp_path / f"{name}{end}.json") for end in ("", ".rest"))
        assert shots.box_counts() == dict(zip(CLASSES, (2, 1, 1), strict=True))
        drawn.append({record["file_name"] for record in shots.records})
        assert (
            len(drawn[-1] | {record["file_name"] for record in rest.records})
            == 40
            == 4 + len(rest.records)
        )
    assert drawn[0] == drawn[1] != drawn[2]


def test_one_run_mixes_formats_maps_classes_and_refuses_a_copied_test_image(tmp_path):
    source, shots, test = (
        getattr(Writer(tmp_path / format, random_scenes(seed)), format)()
        for seed, format in enumerate(("yolo_yaml", "labelme", "voc"))
    )
    (test / "ImageSets/Main/train.txt").rename(test / "ImageSets/Main/val.txt")
    (tmp_path / "map.yaml").write_text("bicycle: car")
    arguments = ["adapt", "--source", source, "--shots", shots, "--test", test, "--steps", 1]
    arguments += [
        "--source-steps",
        1,
        "--class-map",
        tmp_path / "map.yaml",
        *TINY_MODEL,
        *TINY_BATCH,
    ]
    fsda(*arguments, "--out", tmp_path / "out")
    scores = json.loads((tmp_path / "out/results.json").read_text())["asyfod"]
    assert {key for key in scores if key.startswith("AP50-")} == {"AP50-car", "AP50-person"}

    shutil.copy(test / "JPEGImages/3.im.png", source.parent / "images/train/renamed.png")
    with pytest.raises(SystemExit, match=r"shares 1 images .*3\.im\.png; there, .*renamed\.png"):
        fsda(*arguments, "--out", tmp_path / "leaky")
    assert not (tmp_path / "leaky").exists()
