"""Choosing a font that has the letters of a user's text. Pillow's own has little beyond ASCII."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager, ft2font
from PIL import ImageFont

from ..log import logger

_DEJAVU = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont:
    return _load(_file_for(text), size)


@cache
def _file_for(text: str) -> str:
    letters = [ord(letter) for letter in f"{text}0.9" if letter.isprintable()]  # with a score
    for file in _candidates():
        with suppress(RuntimeError, OSError):  # a font that is damaged, or has one fixed size
            font = ft2font.FT2Font(file)
            if font.scalable and all(map(font.get_char_index, letters)):
                return file
    logger.warning(f"No font here has all the letters of {text}. For pictures, install one.")
    return _DEJAVU


def _candidates() -> Iterator[str]:
    """matplotlib's, then the environment's, where conda puts Noto Sans CJK, then the system's."""
    yield _DEJAVU
    yield from map(str, Path(sys.prefix, "fonts").glob("NotoSansCJKsc*"))
    # The last resort has a box for every letter.
    yield from sorted(file for file in font_manager.findSystemFonts() if "LastResort" not in file)


@cache
def _load(file: str, size: int) -> ImageFont.FreeTypeFont:
    font = ImageFont.truetype(file, size)
    with suppress(OSError, ValueError):  # a variable font may start as its thinnest
        font.set_variation_by_name("Regular")
    return font
