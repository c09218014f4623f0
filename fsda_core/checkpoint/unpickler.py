"""
The one way in which fsda reads a pickle. Nothing that a file names is imported: a few names give
tensors and containers, model classes give inert stand-ins, and any other name is refused.
"""

import io
import pickle
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from .. import limits
from ..errors import UserError, some_of
from .pickle_size import TooLargeError, require_bounded

# What public checkpoints refer to besides tensors.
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
    "dnnlib.tflib.network.Network",
)
# How `torch.save` began a file before it wrote zip archives.
_OLD_TORCH_MAGIC = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)
_OLD_TORCH_PICKLES = 5  # one after another, before the tensors' bytes
_MOST_REPEATS = 2**24  # elements of a tensor that repeats a few, as YOLOv5's anchor grids do


class StandIn:
    """Takes a pickled object's place: keeps its attributes, and does nothing."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


class _RunsCodeError(Exception):
    """Its arguments are the names."""


def read_weights_file(path: Path) -> Any:
    """What `torch.save` or `pickle.dump` wrote, on the CPU. The latter's arrays become tensors."""
    if not path.is_file():
        fault = "is a folder: give the checkpoint in it" if path.is_dir() else "does not exist"
        raise UserError(f"The weights file {path} {fault}.")
    limits.require_size(path, limits.CHECKPOINT_BYTES)
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a damaged file, before its error
        start = file.read(len(_OLD_TORCH_MAGIC))
        file.seek(0)
        try:
            if start.startswith(pickle.PROTO) and start != _OLD_TORCH_MAGIC:
                require_bounded(file)
                file.seek(0)
                return _with_real_tensors(_PlainUnpickler(file, encoding="latin1").load())
            return _with_real_tensors(_read_torch_file(file))
        except TooLargeError as error:
            raise UserError(
                f"{path} was not loaded: {error}. Use an unmodified checkpoint."
            ) from None
        except _RunsCodeError as error:
            raise UserError(
                f"{path} was not loaded: it would run code ({some_of(error.args)}). "
                "Use an unmodified checkpoint of a supported kind."
            ) from None
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise UserError(
                f"{path} is not a checkpoint that can be read safely: it is cut short, damaged, "
                "or in another format (such as TorchScript or ONNX). Copy or save it again."
            ) from error


def _read_torch_file(file: BinaryIO) -> Any:
    names = ["argparse.Namespace"]  # torch lists the names of a zip archive only
    if file.read(2) == b"PK":
        with zipfile.ZipFile(file) as archive:
            stored = sum(member.compress_size for member in archive.infolist())
            unpacked = sum(member.file_size for member in archive.infolist())
            if unpacked > min(limits.CHECKPOINT_BYTES, 4 * stored + 100 * limits.MB):
                raise TooLargeError("it unpacks to far more than weights would")
            for name in filter(lambda name: name.endswith("/data.pkl"), archive.namelist()):
                require_bounded(io.BytesIO(archive.read(name)))
        file.seek(0)
        names = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(file))
    else:
        file.seek(0)
        for _ in range(_OLD_TORCH_PICKLES):
            require_bounded(file)
    file.seek(0)
    if foreign := [name for name in names if not name.startswith(_STOOD_IN_FOR)]:
        raise _RunsCodeError(*foreign)
    with torch.serialization.safe_globals([(_stand_in(name), name) for name in names]):
        return torch.load(file, map_location="cpu", weights_only=True)


def _with_real_tensors(content: Any) -> Any:
    """A few bytes can claim a vast tensor, which its first copy would then allocate."""
    pending, seen, repeats = [content], set(), 0
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, torch.Tensor):
            repeats += max(0, item.numel() - item.untyped_storage().nbytes())
            if repeats > _MOST_REPEATS or item.nbytes > limits.CHECKPOINT_BYTES:
                raise TooLargeError("its tensors are far larger than their data")
        elif isinstance(item, dict | StandIn):
            pending += (item if isinstance(item, dict) else vars(item)).values()
        elif isinstance(item, list | tuple):
            pending += item
    return content


def _stand_in(full_name: str) -> type:
    module, _, name = full_name.rpartition(".")
    return type(name, (StandIn,), {"__module__": module})


class _PlainUnpickler(pickle.Unpickler):
    """For StyleGAN2's and Detectron2's `.pkl` files."""

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if function := _BUILDERS.get(full_name):
            return lambda *arguments: function(*arguments)  # a pickle can set attributes on it
        if full_name == "dnnlib.util.EasyDict":
            return type(name, (dict,), {})
        if full_name.startswith(_STOOD_IN_FOR):
            return _stand_in(full_name)
        raise _RunsCodeError(full_name)


class _Dtype:
    """NumPy's own would let a pickle declare that raw bytes are Python objects."""

    def __init__(self, code: str, *flags: Any) -> None:
        self.code = code

    def __setstate__(self, state: Sequence[Any]) -> None:
        self.code = state[1] + self.code  # the byte order

    def decode(self, data: bytes | str) -> np.ndarray:
        return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, self.code)


def _array(data: bytes | str, dtype: _Dtype, shape: Sequence[int], order: Any) -> torch.Tensor:
    return torch.tensor(dtype.decode(data).reshape(shape, order=order))


class _PendingArray(torch.Tensor):
    """NumPy pickles an empty array, then its content."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __setstate__(self, state: Sequence[Any]) -> None:
        _, shape, dtype, column_major, data = state
        self.data = _array(data, dtype, shape, "F" if column_major else "C")


def _persistent_object(record: dict[str, Any]) -> StandIn:
    """The record also holds the class's source code, which is left behind."""
    module = _stand_in(record["class_name"])()
    module.__setstate__(record["state"])
    return module


_BUILDERS: dict[str, Callable[..., Any]] = {
    "builtins.set": set,
    "__builtin__.set": set,
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _: text.encode("latin1"),  # bytes, in protocol 2
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray.scalar": lambda dtype, data: dtype.decode(data).item(),
    "numpy.core.multiarray._reconstruct": lambda *_: _PendingArray(),
    "numpy.core.numeric._frombuffer": _array,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_tensor_v2": lambda *a: torch._utils._rebuild_tensor(*a[:4]),
    "torch.storage._load_from_bytes": lambda data: _read_torch_file(io.BytesIO(data)),
    "torch_utils.persistence._reconstruct_persistent_obj": _persistent_object,
}
