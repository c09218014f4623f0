"""DATA: a registered name, or a path with options as in `labels.json::images=DIR`."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import TypeVar

from detectron2.data import DatasetCatalog

from ..errors import UserError, some_of
from .problems import Problems

Item = TypeVar("Item")

_OPTIONS = ("images", "split", "fog")
_SPLIT = re.compile(
    r"e?(trainval|train|val|test)(?:ing|id|idation|uation)?(?:\d{4})?", re.IGNORECASE
)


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
    Role.TEST: ("val", "test"),
}


def split_kind(name: str) -> str:
    """`train`, `trainval`, `val` or `test`, however it is spelt. For any other name, nothing."""
    return match[1].lower() if (match := _SPLIT.fullmatch(name)) else ""


@dataclass(frozen=True)
class Request:
    path: Path
    role: Role = Role.ANY
    images: Path | None = None
    split: str = ""
    fog: str = ""
    problems: Problems = field(default_factory=Problems)
    splits: dict[str, bool] = field(default_factory=dict)  # those met, and whether each was chosen

    @classmethod
    def parse(cls, data: str, role: Role, problems: Problems) -> "Request":
        name, options = _split(data)
        path = Path(name).expanduser()
        if not name or not path.exists():
            raise UserError(f"'{name}' is neither a file, a folder nor a registered data set.")
        images = Path(options["images"]).expanduser().absolute() if "images" in options else None
        if images and not images.is_dir():
            raise UserError(f"The image folder {images} does not exist.")
        split, fog = options.get("split", ""), options.get("fog", "")
        return cls(path.absolute(), role, images, split, fog, problems)

    @property
    def divides(self) -> bool:
        """Whether it asks for one split rather than all."""
        return bool(self.split) or self.role in _USUAL_SPLITS

    def choose_splits(self, available: Collection[str]) -> list[str]:
        """Those that the option or the role asks for."""
        kinds = (split_kind(self.split),) if self.split else _USUAL_SPLITS.get(self.role)
        choices = [
            [name for name in available if name == self.split],
            [name for name in available if name.lower() == self.split.lower()],
            *([name for name in available if split_kind(name) == k] for k in kinds or () if k),
        ]
        only = len(available) == 1 and not self.split and not self._would_leak(available)
        chosen = list(available) if kinds is None or only else next(filter(None, choices), None)
        if chosen is None:
            raise UserError(
                f"{self.path} has no split {self.split or ' or '.join(kinds or ())}, only "
                f"{some_of(available) or 'none'}. Name one, as in {self.path.name}::split=NAME."
            )
        self.splits.update({name: name in chosen for name in available})
        return chosen

    def choose_among(self, splits: Mapping[Item, str]) -> list[Item]:
        """The items of those splits. An item that is in no split has the empty name."""
        names = list(dict.fromkeys(filter(None, splits.values())))
        outside = [item for item, name in splits.items() if not name]
        # One folder called `train` among others does not divide a set, but is never a test set.
        undivided = outside and len(names) == 1 and not self._would_leak(names)
        if not (names and self.divides) or (undivided and not self.split):
            return list(splits)
        chosen = self.choose_splits(names)
        for item in () if self.split else outside:
            self.problems.tally("left out {} files that are in no split", item)
        return [item for item, name in splits.items() if name in chosen]

    def _would_leak(self, names: Collection[str]) -> bool:
        return self.role is Role.TEST and any(split_kind(n).startswith("train") for n in names)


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
    if len(options) < len(pairs):
        raise UserError(f"{data} has an option twice. Remove one.")
    return name, options
