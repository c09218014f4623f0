from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_SIGNS_OF_DAMAGE = (
    LookupError,
    AttributeError,
    TypeError,
    ValueError,
    ArithmeticError,
    RuntimeError,
    AssertionError,
    MemoryError,
)


class UserError(Exception):
    """A mistake in the input. The message names the file, the place and the remedy."""


def require_format(content: Any, version: int, path: Path, kind: str, key: str) -> None:
    """Refuse a file that is not `kind`, which is a dict with `key`, or is of a later format."""
    if not (isinstance(content, dict) and "format_version" in content and key in content):
        raise UserError(f"{path} is not {kind}. Check the arguments.")
    if type(content["format_version"]) is not int or content["format_version"] != version:
        raise UserError(
            f"{path} has format version {content['format_version']!r}, and this fsda reads "
            f"version {version}. Upgrade fsda."
        )


@contextmanager
def refusing_damage(path: Path, kind: str) -> Iterator[None]:
    """For code that takes a loaded file's parts to be there, with their types and shapes."""
    try:
        yield
    except _SIGNS_OF_DAMAGE as error:
        raise UserError(
            f"{path} is damaged or incomplete as {kind} ({error!r:.200}). Use an unmodified file."
        ) from error


def some_of(items: Iterable[object], limit: int = 6) -> str:
    """The first few items for a message, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more
