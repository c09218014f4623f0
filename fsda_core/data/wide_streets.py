"""The demo's streets in frames of 4000x3000 pixels, whose objects are 30 pixels long."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from ..files import atomic_write, write_json
from .dataset import Dataset, annotation, to_coco
from .streets import CLASSES, add_fog, draw_empty_street, paint_object

SIZE, OBJECT_SIDE = (4000, 3000), 30
# Number of frames, whether they are foggy, and the seed.
_SETS = {"source": (24, False, 0), "shots": (8, True, 1), "test": (12, True, 2)}
_OBJECTS_A_FRAME, _PATCH = 40, 50


def write_wide_streets(folder: Path, twelve_bits: bool = False) -> None:
    """`source.json`, `shots.json` and `test.json`, with JPEGs or 16-bit TIFFs of 12-bit values."""
    for name, (count, foggy, seed) in _SETS.items():
        records = []
        for index in range(count):
            pixels, boxes = draw_wide_street(np.random.default_rng([seed, index]), foggy)
            file_name = f"{name}/{index:04d}.{'tif' if twelve_bits else 'jpg'}"
            with atomic_write(folder / file_name) as file:
                if twelve_bits:
                    tifffile.imwrite(file, (pixels * (4095 / 255)).astype(np.uint16))
                else:
                    Image.fromarray(pixels.astype(np.uint8)).save(file, "JPEG", quality=92)
            size = {"width": SIZE[0], "height": SIZE[1]}
            records.append({"file_name": file_name, **size, "annotations": boxes})
        write_json(folder / f"{name}.json", to_coco(Dataset(name, records, CLASSES, [1, 2, 3])))


def draw_wide_street(rng: np.random.Generator, foggy: bool) -> tuple[np.ndarray, list[dict]]:
    """`[H,W,3]` from 0 to 255, and its annotations."""
    colours, depths = (
        layer.resize(SIZE, Image.Resampling.BILINEAR) for layer in draw_empty_street(rng)
    )
    columns, rows, boxes = SIZE[0] // _PATCH, SIZE[1] // _PATCH, []
    # Each in a patch of its own, below the horizon.
    for cell in rng.choice(np.arange(rows // 2 * columns, rows * columns), _OBJECTS_A_FRAME, False):
        x, y, category = _PATCH * (cell % columns), _PATCH * (cell // columns), int(rng.integers(3))
        patch = colours.crop((x, y, x + _PATCH, y + _PATCH))
        patch, box = paint_object(patch, category, OBJECT_SIDE / _PATCH, rng)
        colours.paste(patch, (x, y))
        boxes.append(
            annotation((_PATCH * np.array(box) + [x, y, x, y]).round(2).tolist(), category)
        )
    pixels = np.asarray(colours, np.float32)
    if foggy:
        pixels = add_fog(pixels, np.asarray(depths), rng)
    return (pixels + 2.5 * rng.standard_normal(pixels.shape, np.float32)).clip(0, 255), boxes
