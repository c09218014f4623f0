import cv2
import numpy as np
import pytest
import tifffile

from asyfod import adapt
from fsda_core.checkpoint import load_config
from fsda_core.config import get_cfg, merge_overrides
from fsda_core.data import load_dataset
from fsda_core.data.images import read_image
from fsda_core.engine import predict
from fsda_core.errors import UserError
from tests.helpers import TINY_MODEL, edited_labels

PICTURE = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
PICTURE[0, :2] = [[0] * 3, [255] * 3]


def deep(picture, white=4095):
    return (picture * (white / 255)).round().astype(np.uint16)


def read(path, *overrides):
    merge_overrides(cfg := get_cfg(), overrides)
    (record,) = load_dataset(path, cfg=cfg).records
    image = read_image(record)
    assert image.shape == (record["height"], record["width"], 3)
    return image


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (deep(PICTURE), {}),
        (deep(PICTURE, 65535), {"compression": "lzw"}),
        (deep(PICTURE, 255), {"byteorder": ">"}),
        (deep(PICTURE).transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
        (deep(np.insert(PICTURE, 3, 255, axis=2)), {"extrasamples": ["unassalpha"]}),
        (PICTURE.astype(np.float32) / 255, {"photometric": "rgb", "bigtiff": True}),
        (PICTURE.astype(np.float64), {"photometric": "rgb"}),
        (np.rot90(deep(PICTURE)), {"extratags": [(274, "H", 1, 6)]}),
    ],
    ids=["12", "16", "8 in 16", "planar", "alpha", "fractions", "floats", "turned"],
)
def test_a_deep_tiff_gives_the_8_bit_picture(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.TIF", values, **options)
    np.testing.assert_array_equal(read(tmp_path), PICTURE)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("channels", [slice(None), slice(1)])
def test_opencvs_12_bit_files(tmp_path, name, channels):
    cv2.imwrite(tmp_path / name, deep(PICTURE[..., channels])[..., ::-1])
    np.testing.assert_array_equal(
        read(tmp_path), np.broadcast_to(PICTURE[..., channels], (20, 30, 3))
    )


def test_an_offset_a_nan_and_a_given_range(tmp_path):
    values = 32768.0 + PICTURE[..., 0].astype(np.float32)
    values[5, 5] = np.nan
    tifffile.imwrite(tmp_path / "a.tif", values)
    expected = np.nan_to_num(values - 32768)
    np.testing.assert_allclose(read(tmp_path)[..., 1], expected, atol=1)
    halved = read(tmp_path, "INPUT.PIXELS.RANGE", "32768,33278")
    np.testing.assert_allclose(halved[..., 1], expected / 2, atol=0.5)


def test_one_range_serves_a_dark_image_too_but_not_another_depth(tmp_path, caplog):
    tifffile.imwrite(tmp_path / "a.tif", deep(PICTURE, 1023))
    np.testing.assert_allclose(
        read(tmp_path, "INPUT.PIXELS.MEASURED_RANGE", (0, 4095)), PICTURE / 4, atol=1
    )
    np.testing.assert_array_equal(read(tmp_path, "INPUT.PIXELS.MEASURED_RANGE", (0, 1)), PICTURE)
    assert "Each keeps its own" in caplog.text


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_stacks_and_channels_need_a_choice(tmp_path, dtype):
    stack = np.random.default_rng(1).integers(256, size=(5, 4, 20, 30)).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    with pytest.raises(UserError, match=r"stack of 5 planes\. Pass INPUT\.PIXELS\.PLANE"):
        read(tmp_path)
    with pytest.raises(UserError, match=r"4 channels\. Pass INPUT\.PIXELS\.CHANNELS"):
        read(tmp_path, "INPUT.PIXELS.PLANE", "2", "INPUT.PIXELS.CHANNELS", "4")
    for plane, channels, expected in (
        ("2", "3,0,1", stack[2, [3, 0, 1]]),
        ("max", "1", stack.max(0)[[1] * 3]),
        (0, [2, 1], np.stack([stack[0, 2], stack[0, 1], 0 * stack[0, 0]])),
    ):
        image = read(tmp_path, "INPUT.PIXELS.PLANE", plane, "INPUT.PIXELS.CHANNELS", channels)
        np.testing.assert_array_equal(image, expected.transpose(1, 2, 0))


def test_pages_written_one_by_one_are_a_stack_but_a_preview_is_not(tmp_path):
    for name, second in (("stack.tif", PICTURE // 2), ("preview.tif", PICTURE[::2, ::2])):
        for page in (PICTURE, second):
            tifffile.imwrite(tmp_path / name, page, append=True)
    np.testing.assert_array_equal(read(tmp_path / "preview.tif"), PICTURE)
    np.testing.assert_array_equal(
        read(tmp_path / "stack.tif", "INPUT.PIXELS.PLANE", 1), PICTURE // 2
    )


def test_the_checkpoint_keeps_the_rule_and_12_bits_train_as_8_do(scenes, source_run, tmp_path):
    def to_tiff(content):
        for image in content["images"]:
            pixels = deep(read_image(image))
            image["file_name"] = str(tmp_path / f"{image['id']}.tif")
            tifffile.imwrite(image["file_name"], pixels)

    found = []
    for name, shots in (
        ("8", scenes.shots),
        ("12", edited_labels(scenes.shots, tmp_path / "s.json", to_tiff)),
    ):
        adapt(
            scenes.source,
            shots,
            tmp_path / name,
            source_model=source_run.model,
            steps=2,
            folds=0,
            overrides=TINY_MODEL,
        )
        rows = predict(tmp_path / name / "model_final.pth", shots, tmp_path / f"found{name}", 0.01)
        found.append([(row["bbox"], row["score"]) for row in rows])
    assert found[0] == found[1] != []
    assert load_config(tmp_path / "12/model_final.pth").INPUT.PIXELS.MEASURED_RANGE == (0, 4095)
