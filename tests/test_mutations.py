"""Damaged files give a result or a `UserError`. FSDA_MUTATIONS sets how many are tried."""

import io
import os
import pickle
import re
import shutil
import zipfile

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from torchvision.models.detection import ssdlite320_mobilenet_v3_large

from fsda_core import model_zoo
from fsda_core.checkpoint import load_detector, save_checkpoint
from fsda_core.config import get_cfg
from fsda_core.data.commands import check_data
from fsda_core.errors import UserError
from sffsda import load_gan
from tests.helpers import faster_rcnn_run, shared, tiny_config, tiny_detector
from tests.label_writers import Writer, random_scenes

TOTAL = int(os.environ.get("FSDA_MUTATIONS", 400))
TOKEN = re.compile(rb'"[^"\n]*"|[\w.-]+|.', re.DOTALL)
WORDS = [
    b"",
    b"-1",
    b"0",
    b"1e999",
    b"NaN",
    b"null",
    b"true",
    b"[]",
    b"{}",
    b'""',
    b"9" * 30,
    b"..",
    b"/",
    b"\xff",
    b"\0",
    b"<a>",
    b"*a",
    b"\n",
]
VALUES = [
    None,
    -1,
    0,
    10**12,
    1.5,
    float("nan"),
    "",
    "x",
    [],
    [[]],
    {},
    torch.zeros(0),
    torch.ones(2, 2, dtype=torch.bool),
]


def mutated(data, rng):
    for _ in range(rng.integers(1, 4)):
        # Pickles have their structure at both ends.
        begin = max(0, len(data) - 20_000) * (rng.random() < 0.3)
        if not (tokens := list(TOKEN.finditer(data, begin, begin + 20_000))):
            break
        token, other = (tokens[index] for index in rng.integers(len(tokens), size=2))
        start, end = token.span()
        data = [
            data[:start] + WORDS[rng.integers(len(WORDS))] + data[end:],
            data[:start] + other[0] + data[end:],
            data[:start] + bytes([rng.integers(256)]) + data[start + 1 :],
            data[:start] + data[max(end, other.start()) :],
            data[:start],
        ][rng.choice(5, p=[0.4, 0.25, 0.25, 0.05, 0.05])]
    return data


def each_mutation(files, count, mutate=mutated):
    """Damages one of the files at a time, in place."""
    for seed in range(count):
        rng = np.random.default_rng(seed)
        original = (file := files[rng.integers(len(files))]).read_bytes()
        file.write_bytes(mutate(original, rng))
        print(seed, file)
        yield
        file.write_bytes(original)


def assert_sound(findings):
    str(findings)
    for record in findings.dataset.records:
        for box in record["annotations"]:
            x0, y0, x1, y1 = box["bbox"]
            assert 0 <= x0 < x1 <= record["width"] and 0 <= y0 < y1 <= record["height"]
            assert findings.dataset.classes[box["category_id"]]


@pytest.mark.parametrize("format", Writer.FORMATS)
def test_label_files(tmp_path, format):
    data = getattr(Writer(tmp_path, random_scenes(0, 3)), format)()
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".png")
    for _ in each_mutation(files, TOTAL * 7 // 100):
        assert_sound(check_data(data))


def test_images(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(8, 9, 3), dtype=np.uint8)
    for suffix in ("jpg", "png", "bmp", "webp", "tif"):
        Image.fromarray(pixels).save(tmp_path / f"{suffix}.{suffix}")
    tifffile.imwrite(tmp_path / "deep.tif", pixels.astype(np.uint16))
    tifffile.imwrite(
        tmp_path / "stack.tif", pixels.T.astype(np.float32), imagej=True, metadata={"axes": "ZYX"}
    )
    cfg = get_cfg()
    cfg.INPUT.PIXELS.PLANE = "max"
    for _ in each_mutation(sorted(tmp_path.iterdir()), TOTAL // 10):
        assert_sound(check_data(tmp_path, cfg))


def mutated_checkpoint(data, rng):
    """In its pickle, since damage to the tensors' bytes only gives other weights."""
    if not data.startswith(b"PK"):
        return mutated(data, rng)
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as archive, zipfile.ZipFile(out, "w") as copy:
        for name in archive.namelist():
            part = archive.read(name)
            copy.writestr(name, mutated(part, rng) if name.endswith("data.pkl") else part)
    return out.getvalue()


def with_another_value(data, rng):
    node = content = torch.load(io.BytesIO(data), weights_only=True)
    while isinstance(node[key := list(node)[rng.integers(len(node))]], dict) and rng.random() < 0.8:
        node = node[key]
    node[key] = VALUES[rng.integers(len(VALUES))]
    torch.save(content, out := io.BytesIO())
    return out.getvalue()


def ours(folder):
    cfg = tiny_config("source-only", "MODEL.CLASSES", ["a"])
    save_checkpoint(folder / "ours.pth", cfg, tiny_detector(["a"]))
    return folder / "ours.pth"


def ssdlite(folder):
    model = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3)
    torch.save(model.state_dict(), folder / "ssd.pth", _use_new_zipfile_serialization=False)
    return folder / "ssd.pth"


def detectron2_pickle(folder):
    cfg = faster_rcnn_run(folder)
    (folder / "config.yaml").write_text(cfg.dump())
    state = {key: t.numpy() for key, t in torch.load(cfg.MODEL.WEIGHTS)["model"].items()}
    (folder / "zoo.pkl").write_bytes(pickle.dumps({"model": state}))
    return folder / "zoo.pkl"


CHECKPOINTS = {
    "ours": (ours, load_detector, mutated_checkpoint),
    "our values": (ours, load_detector, with_another_value),
    "our generator's values": (
        lambda _: model_zoo.resolve("demo-generator"),
        load_gan,
        with_another_value,
    ),
    "yolov5": (lambda _: shared("fixtures/yolov5/tiny_v5_0.pt"), load_detector, mutated_checkpoint),
    "ssd": (ssdlite, load_detector, mutated_checkpoint),
    "detectron2": (detectron2_pickle, load_detector, mutated_checkpoint),
    "ada": (lambda _: shared("fixtures/stylegan2/ada.pkl"), load_gan, mutated_checkpoint),
    "tensorflow": (lambda _: shared("fixtures/stylegan2/tf.pkl"), load_gan, mutated_checkpoint),
    "rosinality": (
        lambda _: shared("fixtures/stylegan2/rosinality_full.pt"),
        load_gan,
        mutated_checkpoint,
    ),
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_checkpoints(tmp_path, kind):
    make, load, mutate = CHECKPOINTS[kind]
    file = shutil.copyfile(make(tmp_path), tmp_path / "file")
    load(file)
    refused = 0
    for _ in each_mutation([file], -(-TOTAL // 45), mutate):
        try:
            load(file)
        except UserError as error:
            assert len(str(error)) < 2000
            refused += 1
    assert refused
