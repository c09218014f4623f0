"""Each is refused by a process that has 4 GB, and five seconds of CPU time for it."""

import io
import json
import pickle
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
import tifffile
import torch

from fsda_core import limits

JUDGE = """
import json, resource, signal, sys
from fsda_core.checkpoint import load_detector
from fsda_core.config import read_file
from fsda_core.data import load_dataset
from fsda_core.errors import UserError

resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))
for path in sys.argv[1:]:
    load = load_detector if path.endswith((".pkl", ".pth")) else load_dataset
    load = read_file if "config" in path else load
    signal.setitimer(signal.ITIMER_PROF, 5)
    try:
        load(path)
        print(json.dumps("accepted"), flush=True)
    except UserError as error:
        print(json.dumps(str(error)), flush=True)
"""
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))
ENTITIES = "".join(f'<!ENTITY e{i + 1} "&e{i};&e{i};">' for i in range(60))
RUN_CODE = "names: !!python/object/apply:os.mkdir [ran]\n"


class RunsCode:
    def __reduce__(self):
        return exec, ("import os; os.mkdir('ran')",)


class AsksForMemory:
    def __reduce__(self):
        return bytearray, (2**36,)


def doubled(kind):
    content = kind()
    for _ in range(60):
        content = kind([content, content])
    return content


def saved(content):
    torch.save(content, file := io.BytesIO())
    return file.getvalue()


def zip_bomb():
    with zipfile.ZipFile(
        file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as archive:
        archive.writestr("a/data.pkl", bytes(200 * limits.MB))
    return file.getvalue()


def png_header(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n\0\0\0\r"
        + header
        + struct.pack(">I", zlib.crc32(header))
        + b"\0\0\0\0IDAT"
    )


# Content, or a size for a sparse file; then what the message must say.
FILES = {
    "code.pkl": (pickle.dumps(RunsCode()), "would run code"),
    "code.pth": (saved({"model": RunsCode()}), "would run code"),
    "lists.pkl": (pickle.dumps(doubled(list)), "expands"),
    "lists.pth": (saved({"format_version": doubled(list), "model": {}}), "expands"),
    "key.pkl": (b"\x80\x02})" + b"q\0h\0\x86" * 60 + b"Ns.", "expands"),
    "deep.pkl": (b"\x80\x02})" + b"\x85" * 200_000 + b"Ns.", "nested"),
    "memo.pkl": (b"\x80\x02Nr\xff\xff\xff\x7f.", "damaged"),
    "memory.pth": (saved(AsksForMemory()), "memory"),
    "repeats.pth": (
        saved({"model": {"a": torch.zeros(1).expand(2**40)}}),
        "larger than their data",
    ),
    "zip.pth": (zip_bomb(), "unpacks"),
    "large.pth": (limits.CHECKPOINT_BYTES + 1, "larger than"),
    "code.yaml": (RUN_CODE, "remove the tag"),
    "code-config.yaml": (RUN_CODE, "remove the tag"),
    "laughs.yaml": (LAUGHS, "aliases"),
    "laughs-config.yaml": (LAUGHS, "aliases"),
    "cycle-config.yaml": ("a: &a [*a]", "includes itself"),
    "other-config.yaml": ("_BASE_: secret.txt", "not a config file"),
    "other.data": ("names = ../secret.txt\ntrain = train.txt", "does not exist"),
    "deep.yaml": ("[" * 100_000, "nested"),
    "large.yaml": (limits.YAML_BYTES + 1, "larger than"),
    "laughs.xml": (
        f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><annotation>&e60;</annotation>',
        "entities",
    ),
    "other.xml": (
        '<!DOCTYPE a [<!ENTITY e SYSTEM "secret.txt">]><annotation>&e;</annotation>',
        "entities",
    ),
    "deep.xml": ("<a>" * 1_000_000, "nested"),
    "large.xml": (limits.XML_BYTES + 1, "larger than"),
    "deep.json": ("[" * 1_000_000, "nested"),
    "large.json": (limits.JSON_BYTES + 1, "larger than"),
    "large.txt": (limits.TEXT_BYTES + 1, "larger than"),
    "large.png": (png_header(13_300), "175,000,000 pixels"),
    "vast.png": (png_header(500_000), "175,000,000 pixels"),
    "large.tif": ((14_000, 14_000), "175,000,000 pixels"),
    "stack.tif": ((12, 10_000, 10_000), "2 GB"),
}


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile") / "files"
    folder.mkdir()
    (folder.parent / "secret.txt").write_text("SEED: 1")
    for name, (content, _) in FILES.items():
        if isinstance(content, tuple):
            tifffile.imwrite(
                folder / name, shape=content, dtype=np.uint16, photometric="minisblack"
            )
        elif isinstance(content, int):
            with (folder / name).open("wb") as file:
                file.truncate(content)
        else:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    result = subprocess.run(
        [sys.executable, "-c", JUDGE, *FILES], cwd=folder, capture_output=True, text=True
    )
    assert not (folder / "ran").exists()
    assert result.returncode == 0, (result.stdout, result.stderr)
    return dict(zip(FILES, map(json.loads, result.stdout.splitlines()), strict=True))


@pytest.mark.parametrize("name", FILES)
def test_it_is_refused(messages, name):
    assert FILES[name][1] in messages[name]
