"""The model zoo's names, which serve wherever a checkpoint's path does."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError

_FOLDER = Path(__file__).parent.parent / "model_zoo"
DETECTORS = tuple(sorted(file.stem for file in _FOLDER.glob("configs/*.yaml")))
GENERATORS = tuple(sorted({file.stem for file in _FOLDER.glob("weights/*.pth")} - {*DETECTORS}))


def get_config_file(name: str) -> str:
    """The config with which `fsda train --eval-only` scores a detector. `.yaml` may be added."""
    return str(_FOLDER / "configs" / f"{_entry(name, DETECTORS)}.yaml")


def get_checkpoint_file(name: str) -> str:
    return str(_FOLDER / "weights" / f"{_entry(name, DETECTORS + GENERATORS)}.pth")


def resolve(model: str | Path) -> str:
    """The file of a zoo name; any other path as it is. A user's own file of that name wins."""
    in_zoo = str(model) in DETECTORS + GENERATORS and not Path(model).is_file()
    return get_checkpoint_file(str(model)) if in_zoo else str(model)


def _entry(name: str, names: Sequence[str]) -> str:
    if (entry := name.removesuffix(".yaml")) not in names:
        raise UserError(f"{name} is not among the model zoo's {', '.join(names)}.")
    return entry
