"""The files that name the classes of YOLO's labels."""

import re
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ... import limits
from ...errors import UserError
from ...parsing import is_null, read_lines, read_yaml
from ..classes import class_key
from ..folders import children
from .values import class_name

NAME_FILES = r"classes\.txt|_darknet\.labels|.*\.names"
_COMMENT = re.compile(r"^(#|//|; ).*|\s+(#|//) \D.*")  # `gate # 2` is a name


class Legend(NamedTuple):
    """What the numbers in a row mean."""

    file: Path
    names: dict[int, str]
    settings: dict[str, Any]  # all of a data.yaml

    @property
    def numbered(self) -> bool:
        return bool(self.settings) and is_null(self.settings.get("names"))


def read_names(file: Path) -> Legend:
    names = []
    for line_number, line in read_lines(file):
        if line.startswith("#") and not line.lstrip("#").startswith(" "):
            raise UserError(
                f"{file}, line {line_number}: {line!r:.40} could be a comment or a class. Remove "
                "the line, or name the classes in a data.yaml."
            )
        if name := _COMMENT.sub("", line):
            names.append(name)
    return Legend(file, dict(enumerate(names)), {})


def read_settings(file: Path) -> Legend | None:
    """A data.yaml, or None if `file` is some other YAML. With only `nc`, numbers are the names."""
    if not (isinstance(settings := read_yaml(file), dict) and settings.keys() & {"names", "nc"}):
        return None
    names = settings.get("names")
    try:
        if is_null(names):
            names = range(min(int(settings.get("nc", "")), limits.CLASSES + 1))
        if isinstance(names, str):
            raise ValueError(names)
        pairs = names.items() if isinstance(names, dict) else enumerate(names or ())
        return Legend(file, {int(index): class_name(name) for index, name in pairs}, settings)
    except (ValueError, TypeError) as error:
        raise UserError(f"{file}: 'names' must be a list, or map numbers to names.") from error


def data_yamls(folder: Path) -> list[Legend]:
    found = []
    for file in children(folder, r".*\.ya?ml"):
        with nullcontext() if file.stem.lower() == "data" else suppress(UserError):  # not YOLO's
            found.append(read_settings(file))
    return list(filter(None, found))


class Legends:
    """Finds the names nearest to each label file under `root`."""

    def __init__(self, root: Path, given: Legend | None = None) -> None:
        """`given` is the index that the user named. A subfolder's names must not contradict it."""
        self.root, self.given = root, given
        self.used: dict[Path, Legend] = {}

    def for_folder(self, folder: Path) -> Legend:
        if folder not in self.used:
            self.used[folder] = self._find(folder)
        return self.used[folder]

    def classes(self) -> dict[str, int | str | None]:
        legends = {legend.file: legend for legend in self.used.values()}
        return dict.fromkeys(name for legend in legends.values() for name in legend.names.values())

    def _find(self, folder: Path) -> Legend:
        given, root = self.given, self.root
        places = [place for place in (folder, *folder.parents) if root in place.parents]
        if not given:
            places += [root, root / "labels", *root.parents[:2]]
        elif given.numbered:
            places.append(root)
        own = next(filter(None, map(_in_folder, places)), None)
        if own and given and not given.numbered:
            shared = () if own.numbered else own.names.keys() & given.names.keys()
            if any(class_key(own.names[i]) != class_key(given.names[i]) for i in shared):
                raise _disagreement(own, given)
            return given
        if own and given:
            return own._replace(settings=given.settings)
        if legend := own or given:
            return legend
        raise UserError(
            f"{folder} holds YOLO labels, but nothing names their classes. Put a classes.txt "
            "there, with one name a line, starting with that of class 0."
        )


def _in_folder(folder: Path) -> Legend | None:
    found = [*map(read_names, children(folder, NAME_FILES)), *data_yamls(folder)]
    named = [legend for legend in found if not legend.numbered] or found
    for other in named[1:]:
        if other.names != named[0].names:
            raise _disagreement(named[0], other)
    return named[0]._replace(settings=found[-1].settings) if found else None


def _disagreement(one: Legend, other: Legend) -> UserError:
    return UserError(f"{one.file} and {other.file} name different classes. Remove the wrong one.")
