"""What the commands make of image files of all kinds."""

import io
import json
import shutil
import unicodedata

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from fsda_core.config import get_cfg, merge_overrides
from fsda_core.data import Role, load_dataset
from fsda_core.data.images import read_image
from tests.helpers import fsda

ROWS, COLUMNS = np.mgrid[:32, :48]
PICTURE = np.dstack([ROWS * 8, COLUMNS * 5, 255 - ROWS * 3 - COLUMNS * 3]).astype(np.uint8)
PICTURE[0, :3] = 0, 0, 0
GREY = PICTURE[..., 2]
ALPHA = np.select([COLUMNS < 16, COLUMNS < 32], [255, 102], 0).astype(np.uint8)
NOISE = np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype=np.uint8)


def rgb(values):
    return np.broadcast_to(np.atleast_3d(values), (*values.shape[:2], 3))


def deep(values, white=4095):
    return (values * (white / 255)).round().astype(np.uint16)


def on_white(values, alpha=ALPHA):
    return rgb(values) * (alpha[..., None] / 255) + (255 - alpha[..., None])


@pytest.fixture
def check(tmp_path, capsys):
    """`fsda data check` on the test's folder: its summary."""

    def run(*arguments):
        capsys.readouterr()
        try:
            fsda("data", "check", tmp_path, "--json", *arguments)
        except SystemExit as stopped:
            assert stopped.code == 1
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def seen(tmp_path, check):
    """The folder's one image as a detector gets it, once the command has found no problem."""

    def read(*overrides):
        summary = check(*overrides)
        assert (summary["images"], summary["problems"]) == (1, [])
        merge_overrides(cfg := get_cfg(), overrides)
        (record,) = load_dataset(tmp_path, cfg=cfg).records
        image = read_image(record)
        assert image.shape == (record["height"], record["width"], 3)
        return image.astype(int)

    return read


@pytest.mark.parametrize(
    ("name", "format"),
    [
        *(("a.jp2", "JPEG2000"), ("a.PPM", "PPM"), ("a.tga", "TGA"), ("a.qoi", "QOI")),
        *(("a.pcx", "PCX"), ("frame", "PNG"), ("a.btf", "TIFF"), ("a.001", "BMP")),
    ],
)
def test_an_image_is_whatever_decodes(tmp_path, seen, name, format):
    Image.fromarray(PICTURE).save(tmp_path / name, format)
    np.testing.assert_array_equal(seen(), PICTURE)


def test_postscript_and_companions_are_not_images(tmp_path, check, monkeypatch):
    monkeypatch.setattr("PIL.EpsImagePlugin.Ghostscript", lambda *_: pytest.fail("it ran"))
    for name, format in {"a.gif": "GIF", "b.eps": "EPS", "c.jpg": "EPS", "a.ovr": "TIFF"}.items():
        Image.fromarray(PICTURE).save(tmp_path / name, format)
    (tmp_path / "notes.md").write_text("P1 is the first camera.")
    summary = check()
    assert summary["images"] == 1
    assert [text for text in summary["problems"] if "error" in text and "c.jpg" in text]


def test_predict_names_what_check_does(tmp_path, caplog):
    (images := tmp_path / "images").mkdir()
    Image.fromarray(PICTURE).save(
        images / "a.gif", append_images=[Image.fromarray(NOISE)], save_all=True
    )
    Image.fromarray(NOISE).save(file := io.BytesIO(), "JPEG")
    (images / "b.jpg").write_bytes(file.getvalue()[:-2])
    fsda("predict", "demo-yolo", images, "--out", tmp_path / "out")
    assert "1 images are animations" in caplog.text
    assert "1 images lack JPEG's end marker" in caplog.text


def test_the_alpha_that_opencv_does_not_declare(tmp_path, seen):
    cv2.imwrite(tmp_path / "a.tif", np.dstack([PICTURE[..., ::-1], ALPHA]))
    np.testing.assert_allclose(seen(), on_white(PICTURE), atol=1)


@pytest.mark.parametrize("name", ["a.png", "a.webp"])
def test_damaged_exif_data_does_not_spoil_an_image(tmp_path, seen, name):
    Image.fromarray(PICTURE).save(tmp_path / name, exif=b"Exif\0\0not a header", lossless=True)
    np.testing.assert_array_equal(seen(), PICTURE)


def test_an_animation_is_named(tmp_path, check):
    frames = [Image.fromarray(PICTURE), Image.fromarray(NOISE)]
    for name in ("a.gif", "b.webp", "c.mpo"):
        frames[0].save(tmp_path / name, save_all=True, append_images=frames[1:])
    summary = check()
    assert summary["images"] == 3
    (warning,) = summary["problems"]
    assert "2 images are animations" in warning


def with_alpha(values, alpha=ALPHA):
    return np.dstack([values, alpha])


def png(path, values):
    path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))


def tiff(path, values, alpha="unassalpha"):
    photometric = "rgb" if values.shape[2] == 4 else "minisblack"
    tifffile.imwrite(path, values, photometric=photometric, extrasamples=[alpha])


@pytest.mark.parametrize("colours", [PICTURE, GREY], ids=["colour", "grey"])
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.png", png),
        ("a.png", lambda path, values: png(path, deep(values, 65535))),
        ("a.png", lambda path, values: png(path, deep(values))),
        ("a.webp", lambda path, values: Image.fromarray(values).save(path, lossless=True)),
        ("a.tif", tiff),
        ("a.tif", lambda path, values: tiff(path, deep(values, 65535))),
        ("a.tif", lambda path, values: tiff(path, values / np.float32(255))),
    ],
    ids=["png", "png 16", "png 12", "webp", "tiff", "tiff 16", "fractions"],
)
def test_what_is_transparent_is_white(tmp_path, seen, colours, name, write):
    write(tmp_path / name, with_alpha(colours))
    np.testing.assert_allclose(seen(), on_white(colours), atol=1)


@pytest.mark.parametrize("depth", [lambda values: values.round().astype(np.uint8), deep])
def test_premultiplied_alpha(tmp_path, seen, depth):
    mixed = with_alpha(PICTURE * (ALPHA[..., None] / 255))
    tiff(tmp_path / "a.tif", depth(mixed), "assocalpha")
    np.testing.assert_allclose(seen(), on_white(PICTURE), atol=1)


@pytest.mark.parametrize(
    ("name", "mode", "key"),
    [("a.png", "P", 0), ("a.gif", "P", 0), ("a.png", "L", 0), ("a.png", "I;16", 0)],
)
def test_a_transparent_colour_is_white(tmp_path, seen, name, mode, key):
    image = Image.fromarray(deep(GREY, 65535)) if mode == "I;16" else Image.fromarray(GREY)
    (image.convert("P") if mode == "P" else image).save(tmp_path / name, transparency=key)
    np.testing.assert_array_equal(seen(), rgb(np.where(key == GREY, 255, GREY)))


@pytest.mark.parametrize(("name", "write"), [("a.png", png), ("a.tif", tiff)])
def test_an_empty_alpha_channel_hides_nothing(tmp_path, seen, name, write):
    write(tmp_path / name, with_alpha(PICTURE, 0 * ALPHA))
    np.testing.assert_array_equal(seen(), PICTURE)


def test_a_fourth_band_that_is_declared_alpha_can_be_chosen(tmp_path, seen):
    tiff(tmp_path / "a.tif", bands := with_alpha(PICTURE))
    np.testing.assert_array_equal(seen("INPUT.PIXELS.CHANNELS", "3,0,1"), bands[..., [3, 0, 1]])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("values", [GREY, deep(GREY)], ids=["8", "16"])
def test_every_depth_is_turned_alike(tmp_path, seen, orientation, name, values):
    expected = Image.fromarray(GREY)
    expected.getexif()[ExifTags.Base.Orientation] = orientation
    Image.fromarray(values).save(tmp_path / name, exif=expected.getexif())
    np.testing.assert_array_equal(seen(), rgb(np.asarray(ImageOps.exif_transpose(expected))))


@pytest.mark.parametrize("values", [PICTURE, GREY], ids=["colour", "grey"])
@pytest.mark.parametrize("suffix", [".jp2", ".pnm"])
def test_12_bits_in_other_formats(tmp_path, seen, values, suffix):
    if suffix == ".jp2":
        (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(deep(values), reversible=True))
    else:
        cv2.imwrite(tmp_path / "a.pnm", np.atleast_3d(deep(values))[..., ::-1])
    np.testing.assert_array_equal(seen(), rgb(values))


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}], ids=str
)
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(tmp_path, check, options):
    Image.fromarray(NOISE).save(file := io.BytesIO(), "JPEG", **options)
    data, whole = file.getvalue(), np.asarray(Image.open(file))
    for missing in (1, 2):
        (tmp_path / f"{missing}.jpg").write_bytes(data[:-missing])
    (tmp_path / "padded.jpg").write_bytes(data + bytes(100))
    summary = check()
    assert summary["images"] == 3
    (warning,) = summary["problems"]
    assert warning.startswith("warning: ") and "2 images lack JPEG's end marker" in warning
    for record in load_dataset(tmp_path).records:
        np.testing.assert_array_equal(read_image(record), whole)

    ends = [len(data) - 12, len(data) - 101, len(data) * 2 // 3, data.rfind(b"\xff\xd3")]
    ends.append(data.rfind(b"\xff\xda"))  # before the last scan
    for end in (ends := {end for end in ends if end > 0}):
        (tmp_path / f"cut{end}.jpg").write_bytes(data[:end])
    summary = check()
    assert summary["images"] == 3
    assert sum(text.startswith("error: Cannot read") for text in summary["problems"]) == len(ends)


TABLE = np.random.default_rng(1).integers(256, size=(256, 3))
PALETTE = {"photometric": "palette", "colormap": TABLE.T.astype(np.uint16) * 257}
CMYK = with_alpha(255 - PICTURE, 0 * ALPHA)
YCBCR = np.asarray(Image.fromarray(PICTURE).convert("YCbCr"))
TIFFS = {
    "big-endian": (PICTURE, {"bigtiff": True, "byteorder": ">"}, PICTURE, 0),
    "jpeg2000": (PICTURE, {"compression": "jpeg2000"}, PICTURE, 0),
    "jpegxl": (PICTURE, {"compression": "jpegxl"}, PICTURE, 0),
    "png": (PICTURE, {"compression": "png"}, PICTURE, 0),
    "lerc": (PICTURE, {"compression": "lerc"}, PICTURE, 0),
    "zstd tiles": (PICTURE, {"compression": "zstd", "tile": (16, 16)}, PICTURE, 0),
    "jpeg": (PICTURE[2:], {"compression": "jpeg"}, PICTURE[2:], 12),
    "planar": (PICTURE.transpose(2, 0, 1), {"photometric": "rgb"}, PICTURE, 0),
    "palette": (GREY, PALETTE, TABLE[GREY], 0),
    "inverted": (255 - GREY, {"photometric": "miniswhite"}, GREY, 0),
    "bilevel": (GREY < 128, {"photometric": "miniswhite"}, 255 * (GREY >= 128), 0),
    "4 bits": (GREY // 17, {"bitspersample": 4}, GREY // 17 * 17, 0),
    "cmyk": (CMYK, {"photometric": "separated"}, PICTURE, 0),
    "cmyk 16": (deep(CMYK, 65535), {"photometric": "separated"}, PICTURE, 0),
    "ycbcr": (YCBCR, {"photometric": "ycbcr", "subsampling": (1, 1)}, PICTURE, 3),
    "complex": (GREY * np.complex64(1j), {}, GREY, 0),
}


@pytest.mark.parametrize("kind", TIFFS)
def test_any_tiff_that_tifffile_reads(tmp_path, seen, kind):
    values, options, expected, tolerance = TIFFS[kind]
    order = {} if kind == "big-endian" else {"bigtiff": True, "byteorder": ">"}  # not Pillow's
    tifffile.imwrite(tmp_path / "a.tif", values, **options, **order)
    np.testing.assert_allclose(seen(), rgb(expected), atol=tolerance)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *(("1", "group4"), ("1", "group3"), ("1", "tiff_ccitt"), ("P", "tiff_lzw")),
        *(("LAB", "raw"), ("YCbCr", "jpeg"), ("RGB", "jpeg"), ("CMYK", "jpeg"), ("L", "jpeg")),
    ],
)
def test_pillows_tiffs_look_as_they_do_in_pillow(tmp_path, seen, mode, compression):
    Image.fromarray(PICTURE).convert(mode).save(tmp_path / "a.tif", compression=compression)
    np.testing.assert_allclose(seen(), Image.open(tmp_path / "a.tif").convert("RGB"), atol=2)


@pytest.mark.parametrize("compression", [None, "jpeg", "lzw", "zlib"])
def test_a_tiff_that_is_cut_short_is_an_error(tmp_path, check, compression):
    tifffile.imwrite(file := io.BytesIO(), NOISE, compression=compression)
    (tmp_path / "a.tif").write_bytes(file.getvalue()[:-200])
    (error,) = check()["problems"]
    assert error.startswith("error: Cannot read the image")


def test_a_stack_with_a_colour_table_needs_a_plane(tmp_path, check, seen):
    stack = NOISE.transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZYX"}, **PALETTE)
    assert "stack of 3 planes. Pass INPUT.PIXELS.PLANE" in check()["problems"][0]
    np.testing.assert_array_equal(seen("INPUT.PIXELS.PLANE", "1"), TABLE[stack[1]])
    np.testing.assert_array_equal(seen("INPUT.PIXELS.PLANE", "max"), TABLE[stack].max(0))

    pages = [Image.fromarray(values).quantize() for values in (PICTURE, NOISE)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    np.testing.assert_array_equal(seen("INPUT.PIXELS.PLANE", "1"), pages[1].convert("RGB"))


@pytest.mark.parametrize(
    ("dtype", "mark", "declared"),
    [
        *(("f4", -9999, True), ("f4", 1e20, True), ("u2", 65535, True), ("i2", -1000, True)),
        *(("f4", np.nan, True), ("f4", np.finfo("f4").min, False), ("f8", -np.inf, False)),
        *(("f4", -9999, False), ("i2", -32768, False)),
        *(("f4", -99999, False), ("f4", -9999.9, False), ("i4", -(2**31), False)),
    ],
)
def test_no_data_is_black_and_stays_out_of_the_range(tmp_path, seen, dtype, mark, declared):
    values = deep(GREY).astype(dtype)
    values[ALPHA == 0] = mark
    tags = [(42113, "s", 0, str(mark))] * declared
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=tags)
    np.testing.assert_array_equal(seen(), rgb(GREY * (ALPHA > 0)))
    # Nor does it win over a plane that has data there.
    tifffile.imwrite(
        tmp_path / "a.tif", np.stack([values, deep(GREY).astype(dtype)]), extratags=tags
    )
    np.testing.assert_array_equal(seen("INPUT.PIXELS.PLANE", "max"), rgb(GREY))


def boxes_by_name(images, out, *overrides):
    fsda("predict", "demo-yolo", images, "--out", out, *overrides)
    found = {path.name: [] for path in images.iterdir()}
    for row in json.loads((out / "predictions.json").read_text()):
        found[row["file_name"].rpartition("/")[2]].append(row["bbox"])
    return found


@pytest.fixture
def day_and_night(tmp_path, scenes):
    """One street as ten 12-bit files, which are dark and bright in turn."""
    street = read_image(load_dataset(scenes.source).records[0])
    (folder := tmp_path / "frames").mkdir()
    for index in range(10):
        tifffile.imwrite(folder / f"{index}.tif", deep(street, (255, 4095)[index % 2]))
    return folder


@pytest.mark.parametrize("stored", [[], ["INPUT.PIXELS.MEASURED_RANGE", "0,4095"]], ids=str)
def test_a_deep_images_boxes_do_not_depend_on_its_neighbours(tmp_path, day_and_night, stored):
    together = boxes_by_name(day_and_night, tmp_path / "all", *stored)
    assert together["1.tif"]
    assert stored or all(len(boxes) == len(together["1.tif"]) for boxes in together.values())
    for name in ("0.tif", "1.tif"):
        (folder := tmp_path / name[0]).mkdir()
        shutil.copy(day_and_night / name, folder)
        alone = boxes_by_name(folder, tmp_path / f"alone{name[0]}", *stored)
        np.testing.assert_allclose(alone[name], together[name], atol=0.05)


def test_a_training_set_has_one_range_from_all_its_images(day_and_night):
    for index in range(10):
        (day_and_night / f"{index}.txt").write_text("0 0.5 0.5 0.2 0.2")
    (day_and_night / "classes.txt").write_text("car")
    records = load_dataset(day_and_night, Role.SHOTS).records
    dark, bright = (read_image(record).mean() for record in records[:2])
    assert bright == pytest.approx(16 * dark, rel=0.02)


@pytest.mark.parametrize(
    "names", [("é", "ü"), ("ł", "ő"), ("猫", "犬"), ("ねこ", "いぬ"), ("차", "개"), ("ж", "λ")]
)
def test_class_names_are_drawn_in_their_own_letters(tmp_path, names, caplog):
    """A font draws all the letters that it lacks as the same box."""
    (folder := tmp_path / "set").mkdir()
    Image.fromarray(PICTURE).save(folder / "a.png")
    (folder / "a.txt").write_text("0 0.5 0.5 0.4 0.4")
    sheets = []
    for index, name in enumerate([*names, unicodedata.normalize("NFD", names[0])]):
        (folder / "classes.txt").write_text(name, "utf-8")
        fsda("data", "check", folder, "--sheet", sheet := tmp_path / f"{index}.png")
        sheets.append(Image.open(sheet).tobytes())
    assert sheets[2] == sheets[0] != sheets[1]
    assert "No font" not in caplog.text
