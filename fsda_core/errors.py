from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the input. The message names the file, the place and the remedy."""


def some_of(items: Iterable[object], limit: int = 6) -> str:
    """The first few items for a message, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more
