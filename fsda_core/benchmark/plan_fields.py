import re
from collections.abc import Collection
from typing import Any

from ..config import flatten
from ..errors import UserError, some_of


class Fields:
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
