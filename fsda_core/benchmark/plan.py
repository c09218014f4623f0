"""The file that lists what `fsda benchmark accuracy` runs. docs/benchmarking.md describes it."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog

from ..config import flatten
from ..errors import UserError, some_of
from ..parsing import read_yaml

_RECIPE_KEYS = ("weights", "size", "source_steps", "steps", "settings")
_PLAN_KEYS = (*_RECIPE_KEYS, "pairs", "only", "shot_sets", "test", "methods", "reference")
_ROW_KEYS = ("method", "settings", "shots", "other_half")


@dataclass(frozen=True)
class Pair:
    """Each set is DATA."""

    source: str
    shots: list[str]
    test: str
    class_map: str | None


@dataclass(frozen=True)
class Row:
    """
    Attributes:
        settings: `KEY VALUE` pairs for the adaptation stage.
        shots: how many images to take, from the shot set and then from the following ones.
        other_half: what becomes of the test images that are not scored. "labelled": they are the
            shots. "unlabelled": a further stage trains on them. "unused": that stage without them.
    """

    method: str
    settings: list[Any]
    shots: int | None
    other_half: str | None


@dataclass(frozen=True)
class Plan:
    """`settings` apply to every stage. The other attributes are the file's keys."""

    name: str
    pairs: dict[str, Pair]
    rows: dict[str, Row]
    reference: str
    shot_sets: int | None
    half_test: bool
    weights: str | None
    size: int | None
    source_steps: int | None
    steps: int | None
    settings: list[Any]


def read_plan(path: Path, data: Path | None = None) -> Plan:
    """The plan's paths are relative to `data`, by default its own folder."""
    fields = _Fields(read_yaml(path), str(path), (*_PLAN_KEYS, "base"))
    if base := fields.text("base"):
        inherited = _Fields(read_yaml(path.parent / base), str(path.parent / base), _PLAN_KEYS)
        fields.values = inherited.values | fields.values
    folder = path.parent if data is None else data

    pairs = {
        name: _read_pair(name, content, f"{path}, pair {name}", folder)
        for name, content in fields.entries("pairs").items()
    }
    only = fields.texts("only") or list(pairs)
    if unknown := [name for name in only if name not in pairs]:
        raise UserError(f"{path}: 'only' names {some_of(unknown)}, which 'pairs' does not list.")
    rows = {
        name: _read_row(name, content, f"{path}, method {name}")
        for name, content in fields.entries("methods").items()
    }
    half_test = fields.choice("test", ("whole", "half")) == "half"
    if not half_test and any(row.other_half for row in rows.values()):
        raise UserError(f"{path}: 'other_half' trains on test images, so it needs 'test: half'.")
    weights = fields.text("weights")
    return Plan(
        name=path.stem,
        pairs={name: pairs[name] for name in only},
        rows=rows,
        reference=fields.choice("reference", rows) or next(iter(rows)),
        shot_sets=fields.count("shot_sets"),
        half_test=half_test,
        weights=weights if weights in (None, "scratch") else _under(folder, str(weights)),
        size=fields.count("size"),
        source_steps=fields.count("source_steps"),
        steps=fields.count("steps"),
        settings=fields.settings(),
    )


def _read_pair(name: str, content: Any, place: str, folder: Path) -> Pair:
    if not re.fullmatch(r"\w[\w .-]{0,99}", name):
        raise UserError(f"{place}: the name is also a folder's. Use letters, digits, '-' and '.'.")
    fields = _Fields(content, place, ("source", "shots", "test", "class_map"))
    source, shots, test = fields.text("source"), fields.texts("shots"), fields.text("test")
    if not (source and shots and test):
        raise UserError(f"{place} needs 'source', 'shots' and 'test'.")
    class_map = fields.text("class_map")
    return Pair(
        _under(folder, source),
        [_under(folder, data) for data in shots],
        _under(folder, test),
        class_map and _under(folder, class_map),
    )


def _read_row(name: str, content: Any, place: str) -> Row:
    fields = _Fields(content or {}, place, _ROW_KEYS)
    other_half = fields.choice("other_half", ("labelled", "unlabelled", "unused"))
    if other_half == "labelled" and fields.count("shots"):
        raise UserError(f"{place}: the labelled half takes the shots' place. Remove 'shots'.")
    return Row(fields.text("method") or name, fields.settings(), fields.count("shots"), other_half)


def _under(folder: Path, data: str) -> str:
    def located(path: str) -> str:
        return str(folder / Path(path).expanduser())

    if data in DatasetCatalog:
        return data
    name, *options = data.split("::")
    options = [re.sub("(?<=^images=).+", lambda found: located(found[0]), o) for o in options]
    return "::".join([located(name), *options])


class _Fields:
    """A YAML mapping whose values are checked as they are read. An empty one counts as absent."""

    def __init__(self, content: Any, place: str, keys: Collection[str]) -> None:
        if not isinstance(content, dict):
            raise UserError(f"{place} must be lines of `key: value`, with {', '.join(keys)}.")
        if unknown := [key for key in content if key not in keys]:
            raise UserError(f"{place} has {some_of(unknown)}. Its keys are {', '.join(keys)}.")
        self.values: dict[str, Any] = content
        self.place = place

    def text(self, key: str) -> str | None:
        value = self.values.get(key, "")
        self._require(key, isinstance(value, str), "one value")
        return None if value in ("", "~", "null") else value

    def texts(self, key: str) -> list[str]:
        value = self.values.get(key) or []
        values = value if isinstance(value, list) else [value]
        self._require(key, all(isinstance(item, str) and item for item in values), "a list")
        self._require(key, len(set(values)) == len(values), "a list without repeats")
        return values

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        value = self.text(key)
        self._require(key, value is None or value in choices, f"one of {some_of(choices, 20)}")
        return value

    def count(self, key: str) -> int | None:
        if (value := self.text(key)) is None:
            return None
        valid = re.fullmatch(r"[1-9]\d{0,8}", value, re.ASCII) is not None
        self._require(key, valid, "a whole number above 0")
        return int(value)

    def entries(self, key: str) -> dict[str, Any]:
        """A mapping, or a list of its keys."""
        value = self.values.get(key)
        self._require(key, bool(value), "given")
        return value if isinstance(value, dict) else dict.fromkeys(self.texts(key))

    def settings(self) -> list[Any]:
        value = self.values.get("settings") or {}
        self._require("settings", isinstance(value, dict), "lines of `KEY: VALUE`")
        pairs = flatten(value).items()
        typed = all(isinstance(item, str) for _, item in pairs)
        self._require("settings", typed, 'as on the command line: a list in quotes, "[1, 2]"')
        return [item for pair in pairs for item in pair]

    def _require(self, key: str, holds: bool, expectation: str) -> None:
        if not holds:
            raise UserError(f"{self.place}: '{key}' must be {expectation}.")
