"""Models and configs as other tools write them."""

import json
import pickle
import subprocess
import sys
import types
import zipfile

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
import yaml
from PIL import Image

from fsda_core import model_zoo
from fsda_core.checkpoint import read_checkpoint
from fsda_core.checkpoint.unpickler import StandIn, read_weights_file
from fsda_core.modeling import foreign_files
from tests.helpers import error_of, faster_rcnn_run, fsda, shared

MAIN_BRANCH = {
    "DATALOADER": {"REPEAT_SQRT": True},
    "SOLVER": {"BASE_LR_END": 0.0, "NUM_DECAYS": 3, "RESCALE_INTERVAL": False},
}
MAIN_BOX_HEAD = {
    "USE_FED_LOSS": False,
    "USE_SIGMOID_CE": False,
    "FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
    "FED_LOSS_NUM_CLASSES": 50,
}


@pytest.fixture
def predict(tmp_path):
    """`fsda predict` on one image: its detections."""
    pixels = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(image := tmp_path / "a.png")

    def run(model, *arguments):
        out = tmp_path / f"out{len(list(tmp_path.iterdir()))}"
        fsda("predict", model, image, "--out", out, "--threshold", 0.0001, *arguments)
        return json.loads((out / "predictions.json").read_text())

    return run


def test_a_config_of_detectron2s_main_branch(tmp_path, predict, caplog):
    model = faster_rcnn_run(tmp_path).MODEL.WEIGHTS
    expected, config = predict(model), tmp_path / "theirs/config.yaml"
    content = yaml.safe_load(config.read_text()) | {"FLOAT32_PRECISION": ""}
    for section, keys in MAIN_BRANCH.items():
        content[section] |= keys

    def write(**changes):
        content["MODEL"]["ROI_BOX_HEAD"] |= MAIN_BOX_HEAD | changes
        config.write_text(yaml.safe_dump(content))

    write()
    assert predict(model) == expected != []
    assert "ignored" not in caplog.text
    write(FED_LOSS_NUM_CLASSES=20)
    assert predict(model) == expected
    assert "FED_LOSS_NUM_CLASSES in" in caplog.text
    write(USE_SIGMOID_CE=True)
    with pytest.raises(SystemExit, match=r"USE_SIGMOID_CE in .*config\.yaml is True"):
        predict(model)


def save_in_old_format(content, path):
    """As torch did before 1.6: a module's class comes with its source code."""

    class Pickler(pickle._Pickler):
        def save(self, obj, save_persistent_id=True):
            if not (isinstance(obj, type) and issubclass(obj, StandIn)):
                return super().save(obj, save_persistent_id)
            self.write(pickle.MARK)
            super().save("module")
            self.write(pickle.GLOBAL + f"{obj.__module__}\n{obj.__name__}\n".encode())
            super().save("models/common.py")
            super().save("raise SystemExit('the source ran')")
            self.write(pickle.TUPLE + pickle.BINPERSID)

    module = types.SimpleNamespace(__name__="old", Pickler=Pickler, dump=pickle.dump)
    torch.save(content, path, module, _use_new_zipfile_serialization=False)
    return path


@pytest.mark.parametrize("name", ["tiny_v3_1", "tiny_v5_0"])
def test_yolov5_in_torchs_old_format(tmp_path, predict, name):
    content = read_weights_file(new := shared(f"fixtures/yolov5/{name}.pt"))
    old = save_in_old_format(content | {"best_fitness": np.array([0.5])}, tmp_path / "old.pt")
    assert predict(old, "--size", 64) == predict(new, "--size", 64) != []


def test_the_old_format_gives_what_torch_reads(tmp_path):
    base = torch.arange(24.0).view(4, 6)
    tensors = [base, base[1:, ::2].T, base.half(), base.bfloat16(), base > 3, base.long()[2, 2]]
    tensors += [torch.zeros(0, 3), torch.nn.Parameter(base + 1)]
    schedule = torch.optim.lr_scheduler.MultiStepLR(torch.optim.SGD(tensors[-1:]), [3]).state_dict()
    content = {"tensors": tensors, "rest": [schedule, base.shape, base.dtype]}
    torch.save(content, tmp_path / "a.pth", _use_new_zipfile_serialization=False)
    read = read_weights_file(tmp_path / "a.pth")
    torch.testing.assert_close(read["tensors"], tensors, atol=0, rtol=0)
    assert read["rest"] == content["rest"]


def test_the_old_format_runs_no_code_and_must_be_whole(tmp_path, predict):
    class RunsCode:
        def __reduce__(self):
            return subprocess.call, ([sys.executable, "-c", f"open(r'{tmp_path}/ran', 'w')"],)

    with pytest.raises(SystemExit, match="would run code"):
        predict(save_in_old_format({"model": RunsCode()}, tmp_path / "code.pt"))
    assert not (tmp_path / "ran").exists()
    path = save_in_old_format({"model": {"a": torch.ones(9)}}, tmp_path / "cut.pt")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(SystemExit, match="cut short"):
        predict(path)


def write_zip(path, *names):
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, "")


WEIGHTS = {"a": torch.ones(2)}
GRAPH = onnx.helper.make_graph([], "empty", [], [])


@pytest.mark.parametrize(
    ("write", "kind"),
    [
        (lambda path: safetensors.torch.save_file(WEIGHTS, path), "safetensors"),
        # Its header has 128 bytes, so that it begins as a pickle does.
        (lambda path: safetensors.torch.save_file({"a" * 74: WEIGHTS["a"]}, path), "safetensors"),
        (lambda path: path.write_bytes(onnx.helper.make_model(GRAPH).SerializeToString()), "ONNX"),
        (lambda path: torch.jit.script(torch.nn.ReLU()).save(path), "TorchScript"),
        (lambda path: write_zip(path, "a.npy"), "zip archive"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        (lambda path: path.write_bytes(np.arange(9, dtype="f4").tobytes()), "neither"),
    ],
)
def test_a_sound_file_of_another_format_is_not_called_damaged(tmp_path, write, kind):
    write(path := tmp_path / "model.pt")
    message = error_of("export", path, tmp_path / "out.onnx").replace(str(path), "")
    assert kind in message
    assert "damaged" not in message
    assert "fsda reads: " in message


def test_an_importer_from_outside_the_package(tmp_path, predict, monkeypatch):
    monkeypatch.setattr(foreign_files, "_IMPORTERS", list(foreign_files._IMPORTERS))
    ours = read_checkpoint(model_zoo.get_checkpoint_file("demo-yolo"))
    safetensors.torch.save_file(ours.state, path := tmp_path / "a.safetensors")

    @foreign_files.register_importer("the demo's weights as safetensors")
    def import_safetensors(path, content):
        if path.suffix == ".safetensors":
            return foreign_files.Imported(ours.settings, safetensors.torch.load_file(path))

    assert predict(path) == predict("demo-yolo") != []
    with pytest.raises(SystemExit, match="the demo's weights as safetensors"):
        predict(tmp_path)
