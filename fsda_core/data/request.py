"""DATA: a registered name, or a path with options as in `labels.json::images=DIR`."""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from detectron2.data import DatasetCatalog

from ..errors import UserError, some_of
from .problems import Problems

_OPTIONS = ("images", "split", "fog")


class Role(Enum):
    """What a set is for. That decides its split, and what an image without a label file means."""

    ANY = "any"
    SOURCE = "source"
    SHOTS = "shots"
    TEST = "test"
    IMAGES = "images"  # labels are not needed


_USUAL_SPLITS = {
    Role.SOURCE: ("train", "trainval"),
    Role.SHOTS: ("train", "trainval"),
    Role.TEST: ("val", "valid", "test"),
}


@dataclass(frozen=True)
class Request:
    path: Path
    role: Role = Role.ANY
    images: Path | None = None
    split: str = ""
    fog: str = "0.02"
    problems: Problems = field(default_factory=Problems)

    @classmethod
    def parse(cls, data: str, role: Role, problems: Problems) -> "Request":
        name, options = _split(data)
        path = Path(name).expanduser()
        if not name or not path.exists():
            raise UserError(f"'{name}' is neither a file, a folder nor a registered data set.")
        images = (
            Path(options.pop("images")).expanduser().absolute() if "images" in options else None
        )
        if images and not images.is_dir():
            raise UserError(f"The image folder {images} does not exist.")
        return cls(path.absolute(), role, images, problems=problems, **options)

    def choose_splits(self, available: Collection[str]) -> list[str]:
        wanted = (self.split,) if self.split else _USUAL_SPLITS.get(self.role)
        if wanted is None or (len(available) == 1 and not self.split):
            return list(available)
        if chosen := [name for name in wanted if name in available][:1]:
            return chosen
        raise UserError(
            f"{self.path} has no split {' or '.join(wanted)}, only {some_of(available) or 'none'}. "
            f"Name one, as in {self.path.name}::split=NAME."
        )


def with_images(data: str | Path, images: str | Path | None) -> str:
    return str(data) if images is None else f"{data}::images={images}"


def absolute_name(data: str) -> str:
    """The same DATA, meaning the same from any working directory."""
    if not data or data in DatasetCatalog:
        return data
    name, options = _split(data)
    if "images" in options:
        options["images"] = str(Path(options["images"]).expanduser().absolute())
    return "::".join([str(Path(name).expanduser().absolute()), *map("=".join, options.items())])


def _split(data: str) -> tuple[str, dict[str, str]]:
    name, *pairs = [data] if Path(data).exists() else data.split("::")
    options = {key: value for key, _, value in (pair.partition("=") for pair in pairs)}
    if not all(key in _OPTIONS and value for key, value in options.items()):
        raise UserError(f"{data}: after '::' comes images=DIR, split=NAME or fog=LEVEL.")
    return name, options
