from collections.abc import Iterable
from pathlib import Path
from typing import Any


class UserError(Exception):
    """A mistake in the input. The message names the file, the place and the remedy."""


def require_format(content: Any, version: int, path: Path, kind: str, key: str) -> None:
    """Refuse a file that is not `kind`, which is a dict with `key`, or is of a later format."""
    if not (isinstance(content, dict) and "format_version" in content and key in content):
        raise UserError(f"{path} is not {kind}. Check the arguments.")
    if content["format_version"] != version:
        raise UserError(
            f"{path} has format version {content['format_version']!r}, and this fsda reads "
            f"version {version}. Upgrade fsda."
        )


def some_of(items: Iterable[object], limit: int = 6) -> str:
    """The first few items for a message, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more
