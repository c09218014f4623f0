"""JSON, XML, YAML and text from users: within the limits, running and fetching nothing."""

import json
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

import yaml
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import XMLParser

from . import limits
from .errors import UserError

_YAML_TAGS = ("str", "int", "float", "bool", "null", "seq", "map")


def read_text(path: Path) -> str:
    limits.require_size(path, limits.TEXT_BYTES)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    lines = read_text(path).split("\n")
    return [(number, line.strip()) for number, line in enumerate(lines, start=1) if line.strip()]


def is_blank(path: Path) -> bool:
    return path.stat().st_size < 100 and not path.read_bytes().strip(b"\xef\xbb\xbf \t\r\n")


def read_json(path: Path) -> Any:
    limits.require_size(path, limits.JSON_BYTES)
    try:
        return json.loads(path.read_bytes())
    except RecursionError as error:
        raise _too_deep(path) from error
    except ValueError as error:
        raise UserError(
            f"{path} is not valid JSON: {error}. Correct it or export it again."
        ) from error


class _ShallowTree(TreeBuilder):
    depth = 0

    def start(self, tag: Any, attributes: Any) -> Element:
        self.depth += 1
        if self.depth > limits.NESTING:
            raise RecursionError
        return super().start(_plain_tag(tag), attributes)

    def end(self, tag: str) -> Element:
        self.depth -= 1
        return super().end(_plain_tag(tag))


def _plain_tag(tag: str) -> str:
    return tag.rpartition("}")[2].lower()  # without its namespace


def read_xml(path: Path) -> Element:
    limits.require_size(path, limits.XML_BYTES)
    parser = XMLParser(target=_ShallowTree())
    try:
        parser.feed(path.read_bytes().lstrip())
        return parser.close()
    except RecursionError as error:
        raise _too_deep(path) from error
    except DefusedXmlException as error:
        raise UserError(
            f"{path} declares XML entities, which labels never do. Remove them."
        ) from error
    except (ParseError, ValueError, LookupError) as error:
        raise UserError(
            f"{path} is not valid XML: {error}. Correct it, and save it as UTF-8."
        ) from error


class _TextLoader(yaml.CBaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML itself lets a repeated key replace the first without a word."""
        mapping = super().construct_mapping(node, deep)
        for key, value in node.value:
            if mapping[key.value] != self.construct_object(value):
                raise yaml.YAMLError(f"{key.value}, at line {key.start_mark.line + 1}, comes twice")
        return mapping


def is_null(value: Any) -> bool:
    """Whether :func:`read_yaml` gave this for an absent value."""
    return not value or (isinstance(value, str) and value.strip().lower() in ("", "null", "~"))


def read_yaml(path: Path) -> Any:
    """All values are text, so that classes can be called `no`, `null` or `007`."""
    require_plain_yaml(path)
    try:
        return yaml.load(path.read_bytes(), _TextLoader)
    except yaml.YAMLError as error:
        raise _not_yaml(path, error) from error


def require_plain_yaml(path: Path) -> None:
    """Count what the file would expand to, without building it."""
    limits.require_size(path, limits.YAML_BYTES)
    total = 0
    sizes: dict[str | None, int] = {}
    unfinished: list[tuple[str | None, int]] = []  # each collection's anchor, and `total` before it
    try:
        for event in yaml.parse(path.read_bytes(), yaml.CBaseLoader):
            tag = getattr(event, "tag", None)
            if tag and tag.removeprefix("tag:yaml.org,2002:") not in _YAML_TAGS:
                raise UserError(f"{path} is not a plain YAML file: remove the tag {tag!r}.")
            if isinstance(event, yaml.CollectionStartEvent):
                unfinished.append((event.anchor, total))
                sizes[event.anchor] = limits.YAML_VALUES  # an alias within it would have no end
                total += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = unfinished.pop()
                sizes[anchor] = total - before
            elif isinstance(event, yaml.AliasEvent):
                total += sizes.get(event.anchor, 1)
            elif isinstance(event, yaml.ScalarEvent):
                total += 1 if len(event.value) <= limits.YAML_TEXT_LENGTH else limits.YAML_VALUES
            if len(unfinished) > limits.NESTING:
                raise _too_deep(path)
            if total > limits.YAML_VALUES:
                raise UserError(
                    f"{path} includes itself, or has over {limits.YAML_VALUES} values with its "
                    f"aliases, or one of over {limits.YAML_TEXT_LENGTH} characters. Shorten it."
                )
    except yaml.YAMLError as error:
        raise _not_yaml(path, error) from error


def _not_yaml(path: Path, error: Exception) -> UserError:
    cause = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
    return UserError(f"{path} is not a plain YAML file: {cause}. Correct it.")


def _too_deep(path: Path) -> UserError:
    return UserError(f"{path} is nested over {limits.NESTING} levels deep. Check that file.")
