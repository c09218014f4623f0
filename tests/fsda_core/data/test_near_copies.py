import cv2
import numpy as np
import pytest
from PIL import Image

from fsda_core.data.near_copies import nearly_copied


def frame(people=((100, 100), (400, 300)), camera=(0, 0), scene=0):
    """Of a camera over uneven ground, with people of 10 by 20 pixels."""
    ground = np.random.default_rng(scene).integers(60, 160, (16, 20), dtype=np.uint8)
    pixels = cv2.resize(ground, (700, 560), interpolation=cv2.INTER_CUBIC)
    for x, y in people:
        pixels[y : y + 20, x : x + 10] = 240
    return Image.fromarray(pixels[camera[1] :, camera[0] :][:512, :640])


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (frame().resize((400, 320)), True),
        (frame().point(lambda value: 0.8 * value), True),
        (frame().transpose(Image.FLIP_LEFT_RIGHT), True),
        (frame(people=((102, 101), (398, 300))), True),  # the next frame
        (frame(camera=(17, 8)), True),
        (frame(people=((100, 100), (250, 200))), False),  # a fixed camera, later
        (frame(people=()), False),
        (frame(scene=1), False),
        (Image.new("L", (640, 512), 128), False),
    ],
)
def test_only_the_same_moment_is_a_near_copy(tmp_path, image, expected):
    def record(name, picture):
        picture.save(file := tmp_path / f"{name}.jpg", quality=70)
        return {"file_name": str(file), "width": picture.width, "height": picture.height}

    tests = [record(scene, frame(scene=scene)) for scene in (2, 3, 0, 4, 5)]
    assert nearly_copied([record("new", image)], tests) == [expected]
