import pytest
import torch

from fsda_core.config import machine
from fsda_core.engine import Trainer
from fsda_core.errors import UserError


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("SOLVER.BASE_LR", "1", 1.0),
        ("SOLVER.BASE_LR", "1e-4", 0.0001),
        ("MODEL.YOLO.FIT_ANCHORS", "false", False),
        ("OUTPUT_DIR", "2026", "2026"),
        ("DATASETS.TEST", "my data/test.json", ("my data/test.json",)),
        ("DATASETS.TEST", '("a", "b")', ("a", "b")),
    ],
)
def test_values_as_people_type_them(key, typed, value):
    *sections, name = key.split(".")
    node = Trainer.load_config("", [key, typed])
    for section in sections:
        node = node[section]
    assert node[name] == value
    assert type(node[name]) is type(value)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["SOLVER.BASELR", "1"], "Did you mean SOLVER.BASE_LR"),
        (["SOLVER.MAX_ITER", "1.5"], "must be a whole number"),
        (["SOLVER.EMA", "False"], "is a section"),
        (["SOLVER.MAX_ITER"], "KEY VALUE pairs"),
        (["SEED", "1", "--resume"], "Put flags before"),
        (["INPUT.MAX_SIZE_TRAIN", "300"], "multiple of 32"),
        (["SOLVER.OPTIMIZER", "Lion"], "one of 'AdamW', 'Muon', 'SGD'"),
        (["MODEL.DEVICE", "cuda:99"], "MODEL.DEVICE auto"),
        (["MODEL.WEIGHTS", "gone.pth"], "gone.pth does not exist"),
    ],
)
def test_mistakes_are_named(overrides, message):
    with pytest.raises(UserError, match=message):
        Trainer.load_config("", overrides)


@pytest.mark.parametrize("text", ["SEED: [", "just text", "_BASE_: config.yaml", "_BASE_: no.yaml"])
def test_a_bad_file_is_named(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(UserError, match=r"config\.yaml"):
        Trainer.load_config(tmp_path / "config.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "config.yaml").write_bytes("OUTPUT_DIR: café\r\n".encode(encoding))
    assert Trainer.load_config(tmp_path / "config.yaml").OUTPUT_DIR == "café"


def test_a_file_runs_no_code(tmp_path):
    (tmp_path / "config.yaml").write_text(
        f"SEED: !!python/object/apply:os.mkdir ['{tmp_path}/ran']"
    )
    with pytest.raises(UserError, match="not a plain YAML"):
        Trainer.load_config(tmp_path / "config.yaml")
    assert not (tmp_path / "ran").exists()


def test_the_weights_bring_their_settings_and_overrides_win(source_run):
    inherited = Trainer.load_config("", ["MODEL.WEIGHTS", source_run.model])
    assert (inherited.MODEL.YOLO.WIDTH, inherited.INPUT.MAX_SIZE_TEST) == (0.0625, 64)
    resized = Trainer.load_config(
        "", ["MODEL.WEIGHTS", source_run.model, "INPUT.MAX_SIZE_TRAIN", 640]
    )
    assert resized.INPUT.MAX_SIZE_TEST == 640


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_precision_follows_the_cpu(monkeypatch, native, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert machine.training_dtype(Trainer.load_config("", ["MODEL.DEVICE", "cpu"])) == dtype
