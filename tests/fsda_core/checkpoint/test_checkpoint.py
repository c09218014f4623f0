import os
import pickle

import cv2
import pytest
import torch
from detectron2.engine import DefaultPredictor

from fsda_core.checkpoint import load_config, load_detector, read_checkpoint
from fsda_core.data import load_dataset
from fsda_core.errors import UserError
from fsda_core.files import atomic_write
from fsda_core.inference import detect_records
from tests.helpers import FIXTURES


def test_default_predictor_finds_what_we_find(source_run, scenes):
    cfg, records = load_config(source_run.model), load_dataset(scenes.test).records
    predictor = DefaultPredictor(cfg)
    for record, ours in zip(
        records, detect_records(load_detector(source_run.model), records), strict=True
    ):
        theirs = predictor(cv2.imread(record["file_name"]))["instances"].to("cpu")
        assert len(ours) > 10
        torch.testing.assert_close(theirs.scores[:10], ours.scores[:10], atol=1e-4, rtol=0)
        boxes = (found.pred_boxes.tensor[:10] for found in (theirs, ours))
        torch.testing.assert_close(*boxes, atol=0.05, rtol=0)


def test_a_checkpoint_is_plain_data_and_names_no_path(source_run):
    content = torch.load(source_run.model, weights_only=True)
    assert set(content) == {"format_version", "config", "classes", "model"}
    assert content["classes"] == ["car", "person", "sign"]
    assert os.sep not in str(content["config"])


def test_format_1_keeps_opening():
    """The fixture was saved once. Never remake it: add one for each new format version."""
    detector = load_detector(FIXTURES / "format_1" / "model_final.pth", ["MODEL.DEVICE", "cpu"])
    assert detector.classes == ["car", "person", "sign"]
    image = torch.arange(3 * 64 * 64).remainder(251).view(3, 64, 64)
    best = detector([{"image": image}])[0]["instances"][0]
    assert best.scores.item() == pytest.approx(0.02242, abs=1e-4)
    assert best.pred_boxes.tensor[0].tolist() == pytest.approx(
        [53.217, 43.709, 64.0, 59.323], abs=0.01
    )


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        lambda content, path: torch.save(content, path, _use_new_zipfile_serialization=False),
        lambda content, path: path.write_bytes(pickle.dumps(content, protocol=2)),
    ],
    ids=["zip", "legacy", "pickle"],
)
def test_code_in_a_file_is_refused_and_not_run(source_run, tmp_path, save):
    content = torch.load(source_run.model, weights_only=True)
    save(content | {"extra": MakesFolder(tmp_path / "ran")}, tmp_path / "model.pth")
    with pytest.raises(UserError, match=r"would run code|safely"):
        read_checkpoint(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_file_is_named(source_run, tmp_path, kept):
    whole = source_run.model.read_bytes()
    (tmp_path / "cut.pth").write_bytes(whole[: int(kept * len(whole))])
    with pytest.raises(UserError, match=r"cut\.pth .*cut short"):
        read_checkpoint(tmp_path / "cut.pth")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: c.pop("format_version"), "holds bare weights"),
        (lambda c: c.update(format_version=99), "version 99"),
        (lambda c: c.pop("classes"), "incomplete"),
        (lambda c: c["classes"].pop(), "wrong shape: head.predictors.0.weight"),
        (lambda c: c["model"].pop("head.anchors"), "missing: head.anchors"),
        (lambda c: c["model"].update(spare=torch.ones(1)), "unexpected: spare"),
        (lambda c: c["model"]["head.anchors"].fill_(torch.nan), "not finite"),
    ],
)
def test_weights_that_do_not_fit_are_refused(source_run, tmp_path, edit, message):
    content = torch.load(source_run.model, weights_only=True)
    edit(content)
    torch.save(content, tmp_path / "model.pth")
    with pytest.raises(UserError, match=message):
        load_detector(tmp_path / "model.pth")


def test_a_checkpoint_cannot_set_a_runs_other_keys(source_run, tmp_path):
    content = torch.load(source_run.model, weights_only=True)
    content["config"]["OUTPUT_DIR"] = "elsewhere"
    torch.save(content, tmp_path / "model.pth")
    assert load_config(tmp_path / "model.pth").OUTPUT_DIR == "./output"


def test_a_failed_write_leaves_the_previous_file(tmp_path):
    (tmp_path / "model.pth").write_bytes(b"good")
    with pytest.raises(OSError, match="full"), atomic_write(tmp_path / "model.pth") as file:
        file.write(b"half")
        raise OSError("disk full")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"good"]
