"""The registry of importers, through which each detector reads the files of other tools."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from ..errors import UserError


class Imported(NamedTuple):
    settings: dict[str, Any]  # dotted config keys, with MODEL.META_ARCHITECTURE and MODEL.CLASSES
    state: dict[str, Tensor]  # for the detector's `network`
    has_names: bool = True  # else its classes are a guess, or numbers


# Of a path and its unpickled content, which is None for a folder or a file of another format.
Importer = Callable[[Path, Any], Imported | None]
_Importer = TypeVar("_Importer", bound=Importer)

_IMPORTERS: list[tuple[str, Importer]] = []
_PICKLED_PACKAGES: list[str] = []


class UnsupportedModelError(UserError):
    """A file that holds a detector which no importer takes."""

    def __init__(
        self,
        path: Path,
        kind: str,
        command: str = "fsda adapt --source DATA --shots DATA --out DIR",
    ) -> None:
        super().__init__(
            f"{path} is a {kind} model. {readable_files()} To train a detector from your source "
            f"set instead, run:\n  {command}"
        )
        self.path, self.kind = path, kind


def register_importer(
    files: str, pickled_packages: Sequence[str] = (), last: bool = False
) -> Callable[[_Importer], _Importer]:
    """
    A decorator for an importer, which returns None for a file that is not its own. The newest is
    asked first.

    Args:
        files: what it reads, for messages.
        pickled_packages: those whose classes its files name. They are never imported: each object
            arrives as an inert stand-in with the class's name and the pickled attributes.
        last: ask it after all others, since it cannot tell its own files by their content.
    """

    def register(importer: _Importer) -> _Importer:
        _IMPORTERS.insert(len(_IMPORTERS) if last else 0, (files, importer))
        _PICKLED_PACKAGES.extend(f"{package}." for package in pickled_packages)
        return importer

    return register


def import_file(path: Path, content: Any) -> Imported | None:
    return next(filter(None, (importer(path, content) for _, importer in _IMPORTERS)), None)


def pickled_packages() -> tuple[str, ...]:
    """Each with a dot at its end."""
    return tuple(_PICKLED_PACKAGES)


def readable_files() -> str:
    """A sentence for messages."""
    return f"Besides its own checkpoints, fsda reads: {'; '.join(f for f, _ in _IMPORTERS)}."


def state_dict_in(content: Any) -> dict[str, Tensor]:
    """Weights that are bare, or under the key that a training script gave them. Else empty."""
    if isinstance(content, dict):
        content = content.get("model", content.get("state_dict", content))
    if not (isinstance(content, dict) and all(isinstance(v, Tensor) for v in content.values())):
        return {}
    # DataParallel adds the prefix.
    return {str(key).removeprefix("module."): tensor.detach() for key, tensor in content.items()}
