"""`report.html`: one file that needs no network and runs no script."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from ..evidence import Verdict
from ..files import write_text

REPORT = "report.html"


@dataclass(frozen=True)
class Figure:
    content: bytes
    media_type: str
    caption: str

    @classmethod
    def of(cls, picture: Image.Image, caption: str) -> "Figure":
        picture.save(file := io.BytesIO(), "JPEG", quality=88)
        return cls(file.getvalue(), "image/jpeg", caption)

    @property
    def address(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.content).decode()}"


@dataclass(frozen=True)
class Gallery:
    """Side by side, as far as there is room for figures that are `width` pixels wide."""

    figures: Sequence[Figure]
    width: int = 280


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Section:
    """A string is a paragraph. All text is shown as text."""

    title: str
    parts: Sequence[str | Table | Gallery | Code]


def write_report(
    path: Path, title: str, verdict: Verdict, notes: Sequence[str], sections: Sequence[Section]
) -> None:
    """`notes` are further sentences of the verdict's."""
    templates = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template(REPORT).render(
        title=title, verdict=verdict, notes=notes, sections=sections
    )
    # A file name need not be valid text.
    write_text(path, page.encode(errors="replace").decode())
