import json
import shutil

import pytest
import torch
from PIL import Image

from asyfod import AsyFODTrainer
from fsda_core.checkpoint import load_detector
from fsda_core.errors import UserError
from tests.helpers import FIXTURES, edited_labels, same_weights, tiny_config


@pytest.fixture
def config(scenes, source_run, tmp_path):
    def make(*overrides, method="asyfod"):
        return tiny_config(
            method,
            *("DATASETS.TRAIN", scenes.source, "DATASETS.SHOTS", scenes.shots),
            *("MODEL.WEIGHTS", source_run.model, "OUTPUT_DIR", tmp_path / "run"),
            *("SOLVER.MAX_ITER", 6, "SOLVER.CHECKPOINT_PERIOD", 2, *overrides),
        )

    return make


class InterruptedTrainer(AsyFODTrainer):
    def run_step(self, number, rng):
        self.taken = [*getattr(self, "taken", []), number]
        if number == 5 and self.taken[0] == 0:
            raise KeyboardInterrupt
        return super().run_step(number, rng)


def test_the_folder_has_detectron2s_layout(source_run):
    names = {path.name for path in source_run.folder.iterdir()}
    assert names >= {"config.yaml", "log.txt", "metrics.json", "last_checkpoint", "inference"}
    assert any(name.startswith("events.out.tfevents") for name in names)
    lines = [
        json.loads(line) for line in (source_run.folder / "metrics.json").read_text().splitlines()
    ]
    assert lines[-1]["bbox/AP50"] == source_run.scores["AP50"]
    assert lines[-1]["loss_box"] < lines[0]["loss_box"]


def test_a_resumed_run_equals_an_unbroken_one(config, tmp_path):
    slow_average = ("SOLVER.EMA.RAMP_ITERS", 1, "SOLVER.EMA.DECAY", 0.7)
    AsyFODTrainer(config(*slow_average, "OUTPUT_DIR", tmp_path / "whole")).run()
    with pytest.raises(KeyboardInterrupt):
        InterruptedTrainer(config(*slow_average)).run()
    assert [path.name for path in (tmp_path / "run").glob("*.pth")] == ["model_0000003.pth"]

    resumed = InterruptedTrainer(config(*slow_average), resume=True)
    resumed.run()
    assert resumed.taken == [4, 5]
    assert same_weights(*(tmp_path / name / "model_final.pth" for name in ("whole", "run")))


def test_a_used_folder_is_not_overwritten_or_continued_with_other_inputs(config, scenes, tmp_path):
    AsyFODTrainer(config("SOLVER.MAX_ITER", 1), resume=True).run()
    with pytest.raises(UserError, match="--resume"):
        AsyFODTrainer(config("SOLVER.MAX_ITER", 1))
    with pytest.raises(UserError, match=r"SOLVER\.MAX_ITER was 1, is 6"):
        AsyFODTrainer(config(), resume=True)
    fewer = edited_labels(scenes.shots, tmp_path / "shots.json", lambda c: c["annotations"].pop())
    with pytest.raises(UserError, match="data or the starting weights have changed"):
        AsyFODTrainer(config("SOLVER.MAX_ITER", 1, "DATASETS.SHOTS", fewer), resume=True)


def test_resume_notices_other_pixels_but_not_another_place(config, scenes, tmp_path):
    AsyFODTrainer(config("SOLVER.MAX_ITER", 1)).run()
    moved = shutil.copytree(scenes.shots.parent, tmp_path / "moved")
    cfg = config("SOLVER.MAX_ITER", 1, "DATASETS.SHOTS", moved / "shots.json")
    AsyFODTrainer(cfg, resume=True)
    shutil.copy(moved / "test/0000.jpg", moved / "shots/0000.jpg")
    with pytest.raises(UserError, match="have changed"):
        AsyFODTrainer(cfg, resume=True)


def test_resume_spares_a_config_that_is_not_a_runs(config, tmp_path):
    (tmp_path / "config.yaml").write_text("SEED: 3\n")
    with pytest.raises(UserError, match="not a run"):
        AsyFODTrainer(config("OUTPUT_DIR", tmp_path), resume=True)


def test_classes_follow_their_names_from_the_weights_and_the_shots(
    config, scenes, source_run, tmp_path
):
    def rename(content):
        content["categories"].reverse()
        content["categories"][0]["name"], content["categories"][2]["name"] = "tram", "CAR "

    shots = edited_labels(scenes.shots, tmp_path / "shots.json", rename)
    detector = AsyFODTrainer(config("DATASETS.SHOTS", shots)).detector
    assert detector.classes == ["car", "person", "sign", "tram"]
    ours, theirs = (
        d.head.predictors[0].weight for d in (detector, load_detector(source_run.model))
    )
    assert torch.equal(ours.unflatten(0, (3, 9))[:, :8], theirs.cpu().unflatten(0, (3, 8)))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("MODEL.WEIGHTS", ""), "adapts a trained source detector"),
        (("MODEL.YOLO.SIZE", "s"), "do not fit the config"),
        (("DATASETS.SHOTS", ()), "set DATASETS.SHOTS"),
        (("MODEL.FROM_SOURCE_MODEL", False, "MODEL.YOLO.ANCHORS", [[[9, 9]]] * 3), "do not fit"),
    ],
)
def test_mistakes_stop_before_anything_is_written(config, tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        AsyFODTrainer(config(*overrides))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("precision", "optimizer"), [("bfloat16", "AdamW"), ("float16", "SGD")])
def test_16_bit_training_moves_the_weights(config, source_run, tmp_path, precision, optimizer):
    cfg = config("SOLVER.PRECISION", precision, "SOLVER.OPTIMIZER", optimizer)
    AsyFODTrainer(cfg).run()
    before, after = (load_detector(p) for p in (source_run.model, tmp_path / "run/model_final.pth"))
    assert not torch.equal(before.head.predictors[0].weight, after.head.predictors[0].weight)


def test_a_diverging_run_stops_without_a_final_model(config, tmp_path):
    with pytest.raises(UserError, match="not finite at step"):
        AsyFODTrainer(config("SOLVER.BASE_LR", 1e30)).run()
    assert not (tmp_path / "run" / "model_final.pth").exists()


def test_unlabelled_shots_get_the_source_detectors_boxes(config, scenes, tmp_path):
    images = shutil.copytree(scenes.test.with_suffix(""), tmp_path / "images")
    threshold = "DATASETS.PSEUDO_LABELS.SCORE_THRESH"
    with pytest.raises(UserError, match="finds nothing"):
        AsyFODTrainer(config("DATASETS.SHOTS", images, threshold, 0.999))
    AsyFODTrainer(config("DATASETS.SHOTS", images, threshold, 0.02)).run()
    labels = json.loads((tmp_path / "run" / "pseudo_labels.json").read_text())
    assert len(labels["images"]) == 5
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["asyfod/num_target"] > 0

    (images / "boxes.csv").write_text("0000.jpg,car,1,2,3,4")
    with pytest.raises(UserError, match="looks like a label file"):
        AsyFODTrainer(config("DATASETS.SHOTS", images))


def test_a_crowded_shot_raises_the_cap_on_detections_for_every_stage(config, scenes, tmp_path):
    def crowd(content):
        first = content["annotations"][0]
        content["annotations"] = [first | {"id": x, "bbox": [x, 9, 30, 30]} for x in range(1, 81)]

    shots = edited_labels(scenes.shots, tmp_path / "shots.json", crowd)
    for method in ("source-only", "finetune"):
        trainer = AsyFODTrainer(config("DATASETS.SHOTS", shots, method=method))
        assert trainer.detector.selection.max_detections == 160


def test_boxes_that_no_anchor_fits_get_new_anchors_or_a_warning(config, scenes, tmp_path, caplog):
    def resize(width, height):
        def edit(content):
            for box in content["annotations"]:
                box["bbox"] = [0, 0, width, height]

        return edited_labels(scenes.source, tmp_path / "source.json", edit)

    fitted = AsyFODTrainer(config("DATASETS.TRAIN", resize(9, 256), method="source-only")).detector
    assert [2.25, 64] in fitted.head.anchors.view(-1, 2).tolist()
    assert "near an anchor" not in caplog.text
    AsyFODTrainer(config("DATASETS.TRAIN", resize(9, 256)))
    assert "Only 0% of the boxes" in caplog.text
    with pytest.raises(UserError, match="larger --size"):
        AsyFODTrainer(config("DATASETS.TRAIN", resize(4, 4), "INPUT.TILES.ENABLED", False))


def test_a_detectron2_key_without_effect_is_reported(config, caplog):
    AsyFODTrainer(config())
    assert "does not read" not in caplog.text
    AsyFODTrainer(config("SOLVER.STEPS", (3,)))
    assert "does not read SOLVER.STEPS" in caplog.text


def test_a_run_folder_of_format_1_keeps_opening(tmp_path):
    folder = shutil.copytree(FIXTURES / "format_1", tmp_path / "run")
    (folder / "source").mkdir()
    for image in json.loads((folder / "source.json").read_text())["images"]:
        Image.new("RGB", (image["width"], image["height"])).save(folder / image["file_name"])
    moved = ["DATASETS.TRAIN", folder / "source.json", "OUTPUT_DIR", folder]
    AsyFODTrainer(AsyFODTrainer.load_config(folder / "config.yaml", moved), resume=True).run()
    assert same_weights(folder / "model_final.pth", FIXTURES / "format_1" / "model_final.pth")
