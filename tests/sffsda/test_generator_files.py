import argparse
import os
import pickle
import pickletools

import numpy as np
import pytest
import torch
from fsda_tools import cli
from PIL import Image
from safetensors.torch import load_file

from fsda_core.checkpoint import load_detector
from fsda_core.checkpoint.unpickler import read_weights_file
from fsda_core.errors import UserError
from sffsda import load_gan
from sffsda.stylegan2 import Gan, Generator, save_gan, storage
from tests.helpers import shared

FILES = ["ada.pkl", "tf.pkl", "rosinality_full.pt", "rosinality_g_ema.pt"]


def fixture(name):
    path = shared(f"fixtures/stylegan2/{name}")
    return path, path.with_suffix(".expected.safetensors")


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", FILES)
def test_public_files_give_the_reference_outputs(name, tmp_path):
    path, outputs = fixture(name)
    save_gan(imported := load_gan(path), tmp_path / "ours.pth")
    gan, expected = load_gan(tmp_path / "ours.pth"), load_file(outputs)
    assert gan.fingerprint() == imported.fingerprint() == load_gan(path).fingerprint()
    generator = gan.generator
    close(generator.latents(expected["z"])[:, 0], expected["w"])
    close(generator(expected["z"]), expected["image"])
    close(generator.synthesize(expected["ws_mix"]).images, expected["image_mix"])
    if "w_avg" in expected:
        close(generator.w_avg, expected["w_avg"])
        close(generator(expected["z"], 0.7), expected["image_trunc07"])
        close(gan.discriminator(expected["image"]), expected["d_logits"])
    else:
        assert gan.discriminator is None
        generator.w_avg += 1e-6  # as another CPU estimates it
        assert gan.fingerprint() == imported.fingerprint()
        mean = generator.latents(torch.randn(20000, generator.z_size))[:, 0].mean(0)
        torch.testing.assert_close(generator.w_avg, mean, atol=0.05, rtol=0)


@pytest.mark.parametrize("name", FILES)
def test_sample_writes_the_reference_images_in_order(name, tmp_path):
    path, outputs = fixture(name)
    cli.main(["factory", "sample", str(path), "--latents", str(outputs), "--out", str(tmp_path)])
    written = np.stack([Image.open(file) for file in sorted(tmp_path.iterdir())])
    expected = (127.5 * load_file(outputs)["image"] + 128).clamp(0, 255).permute(0, 2, 3, 1)
    np.testing.assert_allclose(written, expected.byte(), atol=1)


def test_an_old_rosinality_file_with_arguments_and_without_noise_loads(tmp_path):
    content = torch.load(fixture("rosinality_g_ema.pt")[0])
    content["g_ema"] = {k: v for k, v in content["g_ema"].items() if not k.startswith("noises")}
    content["args"] = argparse.Namespace(size=64)
    torch.save(content, path := tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    assert load_gan(path).fingerprint() == load_gan(path).fingerprint()


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


class Nested(Payload):
    """Inside the bytes of a tensor's storage, which torch's own loader would unpickle freely."""

    def __reduce__(self):
        return torch.storage._load_from_bytes, (pickle.dumps(Payload(self.marker), protocol=2),)


@pytest.mark.parametrize(
    "save",
    [
        lambda marker, path: path.write_bytes(pickle.dumps({"G_ema": Payload(marker)})),
        lambda marker, path: path.write_bytes(pickle.dumps({"G_ema": Nested(marker)})),
        lambda marker, path: path.write_bytes(pickle.dumps(Payload(marker), protocol=0)),
        lambda marker, path: torch.save({"g_ema": Payload(marker)}, path),
        lambda marker, path: torch.save(
            Payload(marker), path, _use_new_zipfile_serialization=False
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_a_file_that_would_run_code_is_refused(save, tmp_path):
    save(marker := tmp_path / "ran", path := tmp_path / "bad.pkl")
    with pytest.raises(
        UserError, match=r"bad\.pkl (was not loaded: it would run code|is not a check)"
    ):
        load_gan(path)
    assert not marker.exists()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickled_arrays_arrive_as_tensors(protocol, tmp_path):
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    content = {"c": array, "fortran": array.T, "scalar": np.float64(2.5), "axisless": np.array(3)}
    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(content, protocol))
    for key, value in read_weights_file(path).items():
        np.testing.assert_array_equal(torch.as_tensor(value), content[key])


def test_an_array_of_objects_is_refused(tmp_path):
    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(np.array([{}, None])))
    with pytest.raises(UserError, match="read safely"):
        read_weights_file(path)


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file_is_refused(name, tmp_path):
    content = fixture(name)[0].read_bytes()
    (path := tmp_path / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(UserError, match="cut short"):
        load_gan(path)


def test_a_conditional_generator_is_refused_by_name(tmp_path):
    """The fixture, with `c_dim` changed wherever the pickle sets it."""
    content = bytearray(fixture("ada.pkl")[0].read_bytes())
    steps = list(pickletools.genops(bytes(content)))
    first = next(i for i, (_, value, _) in enumerate(steps) if value == "c_dim")
    memo = steps[first + 1][1]
    uses = [i for i, (op, value, _) in enumerate(steps) if "GET" in op.name and value == memo]
    for op, _, position in (steps[i] for i in (first + 2, *(use + 1 for use in uses))):
        assert op.name == "BININT1"
        content[position + 1] = 10
    (path := tmp_path / "cifar.pkl").write_bytes(content)
    with pytest.raises(UserError, match=r"cifar.pkl holds a conditional generator \(10 labels\)"):
        load_gan(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda nets: nets[2].static_kwargs.update(label_size=3), "conditional"),
        (lambda nets: nets[2].static_kwargs.update(architecture="resnet"), "'resnet' architecture"),
        (
            lambda nets: vars(nets[1]).update(
                variables=[v for v in nets[1].variables if "Skip" not in v[0]]
            ),
            "not residual",
        ),
        (lambda nets: nets[2].components["synthesis"].variables.pop(), "missing"),
    ],
)
def test_other_tensorflow_networks_are_refused_by_name(edit, message, monkeypatch):
    edit(networks := read_weights_file(path := fixture("tf.pkl")[0]))
    monkeypatch.setattr(storage, "read_weights_file", lambda _: networks)
    with pytest.raises(UserError, match=message):
        load_gan(path)


def test_generators_and_detectors_are_not_taken_for_each_other():
    with pytest.raises(UserError, match=r"demo-ssd\.pth is not a generator"):
        load_gan("demo-ssd")
    with pytest.raises(UserError, match=r"demo-generator\.pth is not a detector"):
        load_detector("demo-generator")


@pytest.mark.parametrize(("dark_rows", "margin"), [(4, 4), (0, 0), (16, 0)])
def test_only_a_letterbox_is_cut_off(dark_rows, margin, monkeypatch):
    generator, images = Generator([8, 8], [4, 4, 4, 4]), -torch.ones(4, 3, 32, 32)
    images[:, :, dark_rows : 32 - dark_rows] = 0
    monkeypatch.setattr(generator, "synthesize", lambda ws: (images, []))
    assert storage._black_rows(generator) == margin
    (first, *_) = Gan(generator, margin=margin).render(torch.randn(4, 8), 1.0)
    assert first.shape == (32 - 2 * margin, 32, 3)
