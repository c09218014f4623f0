"""The one way in which fsda reads a pickle: torch's restricted loader, plus inert stand-ins."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from ..errors import UserError, some_of

# What checkpoints of the YOLO family refer to besides tensors. None of it is imported or called.
_STOOD_IN_FOR = (
    "models.",
    "utils.",
    "ultralytics.",
    "yolov5.",
    "yolov6.",
    "torch.nn.",
    "torchvision.",
    "numpy.",
    "pathlib.",
    "argparse.Namespace",
    "builtins.getattr",
    "dill._dill._load_type",
)


class StandIn:
    """Takes a pickled object's place: keeps its attributes, and does nothing."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


def read_torch_file(path: Path) -> Any:
    """Read what `torch.save` wrote, onto the CPU."""
    if not path.is_file():
        fault = "is a folder: give the checkpoint in it" if path.is_dir() else "does not exist"
        raise UserError(f"The weights file {path} {fault}.")
    try:
        names = []
        if zipfile.is_zipfile(path):
            names = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
        if not (foreign := [name for name in names if not name.startswith(_STOOD_IN_FOR)]):
            with torch.serialization.safe_globals([(_stand_in(name), name) for name in names]):
                return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(
            f"{path} is not a PyTorch checkpoint that can be read safely: it is cut short, "
            "damaged, or in another format (such as TorchScript or ONNX). Copy or save it again."
        ) from error
    raise UserError(
        f"{path} was not loaded: it would run code ({some_of(foreign)}). "
        "Use an fsda or YOLOv5 checkpoint."
    )


def _stand_in(full_name: str) -> type:
    module, _, name = full_name.rpartition(".")
    return type(name, (StandIn,), {"__module__": module})
