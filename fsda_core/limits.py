"""The most that fsda reads, well above real use. docs/data.md lists the same."""

from pathlib import Path

from .errors import UserError

MB, GB = 2**20, 2**30

IMAGE_PIXELS = 175_000_000
IMAGE_BYTES = 2 * GB  # decoded, with every plane of a stack
JSON_BYTES = 1 * GB
XML_BYTES = 256 * MB
TEXT_BYTES = 64 * MB
YAML_BYTES = 1 * MB
YAML_VALUES = 100_000  # with aliases expanded
YAML_TEXT_LENGTH = 10_000
NESTING = 100
CLASSES = 10_000
FRAMES = 1_000_000  # that a file of tracks may declare
CHECKPOINT_BYTES = 4 * GB  # on disk, and unpacked
PICKLE_OBJECTS = 1_000_000  # each as often as it is referred to


def require_size(path: Path, limit: int) -> None:
    """Also refuses devices and pipes, which have no size and may have no end."""
    if not path.is_file():
        raise UserError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    if path.stat().st_size > limit:
        raise UserError(
            f"{path} is larger than {limit // MB} MB, the limit for its kind. Check that it is the "
            "right file, or split it."
        )
