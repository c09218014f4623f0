"""JPEG files without their end marker, as some cameras write them."""

import io
import os
import re

from PIL import Image, ImageFile

_END = b"\xff\xd9"
_SCAN = b"\xff\xda"


def lacks_end_marker(image: ImageFile.ImageFile) -> bool:
    """For any file just opened. Pillow has then read a JPEG up to its first scan."""
    if image.format != "JPEG" or (file := image.fp) is None:
        return False
    start = file.tell()
    file.seek(-len(_END), os.SEEK_END)
    ending = file.read()
    file.seek(start)
    lacking = ending != _END and _END not in file.read()  # other data may follow it
    file.seek(start)
    return lacking


def completed(image: ImageFile.ImageFile) -> Image.Image:
    """
    The picture of such a file. Given the marker, the decoder would make up any missing pixels.
    None are missing if two different fillings before the marker give the same picture.
    """
    assert image.fp is not None
    start, pictures = image.fp.tell(), []
    image.fp.seek(0)
    data = image.fp.read().removesuffix(b"\xff")
    for filling in (b"\0" * 64, b"\xb7" * 64):
        # In a file with restart markers, the decoder reads on only after the next of the eight.
        tail = b"".join(filling + bytes([0xFF, 0xD0 + number]) for number in range(8)) + filling
        pictures.append(Image.open(io.BytesIO(data + tail + _END), formats=["JPEG"]).copy())
    coefficients = _finished_coefficients(data[data.rfind(_SCAN, 0, start) :] + tail)
    if pictures[0].tobytes() != pictures[1].tobytes() or coefficients < 64 * len(image.getbands()):
        raise ValueError("the file is cut short")
    return pictures[0]


def _finished_coefficients(scans: bytes) -> int:
    """Of a block's 64 in each channel. A progressive file that ends between two scans has fewer."""
    count = 0
    for scan in re.finditer(_SCAN, scans):
        channels = scans[scan.end() + 2]
        first, last, bits_left = scans[(at := scan.end() + 3 + 2 * channels) : at + 3]
        count += 0 if bits_left & 15 else channels * (last - first + 1)
    return count
