"""
The one way in which fsda reads a pickle. Nothing that a file names is imported: a few names give
tensors and containers, model classes give inert stand-ins, and any other name is refused.
"""

import io
import pickle
import re
import warnings
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from .. import limits
from ..errors import UserError, some_of
from ..modeling.foreign_files import pickled_packages
from .pickle_size import TooLargeError, require_bounded

# What public checkpoints refer to besides tensors, and besides the packages that importers name.
_STOOD_IN_FOR = (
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
_OTHER_FORMATS = {  # by their first bytes
    "a safetensors file": rb".{4}\0{4}\{",
    "an ONNX model": rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a]",
    "an HDF5 file": rb"\x89HDF",
    "a TensorFlow Lite model": rb".{4}TFL3",
    "a Git LFS pointer, for which `git lfs pull` gets the weights": rb"version https:",
    "neither a file of torch nor a pickle": rb"(?!PK|\x80).",
}
_MOST_REPEATS = 2**24  # elements of a tensor that repeats a few, as grids of anchors do


class StandIn:
    """Takes a pickled object's place: keeps its attributes, and does nothing."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


class OtherFormatError(UserError):
    """A folder, or a file that may be sound but is not one of torch or a pickle."""


class _RunsCodeError(Exception):
    """Its arguments are the names."""


def read_weights_file(path: Path) -> Any:
    """What `torch.save` or `pickle.dump` wrote, on the CPU. The latter's arrays become tensors."""
    if path.is_dir():
        raise OtherFormatError(f"The weights file {path} is a folder: give the checkpoint in it.")
    if not path.is_file():
        raise UserError(f"The weights file {path} does not exist.")
    limits.require_size(path, limits.CHECKPOINT_BYTES)
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a damaged file, before its error
        start = file.read(len(_OLD_TORCH_MAGIC))
        file.seek(0)
        try:
            if kind := _other_format(start, file):
                raise OtherFormatError(f"{path} is not a checkpoint that fsda reads: it is {kind}.")
            file.seek(0)
            if start.startswith(b"PK"):
                return _with_real_tensors(_read_torch_zip(file))
            old = start == _OLD_TORCH_MAGIC
            return _with_real_tensors(_read_old_torch_file(file) if old else _unpickle(file))
        except OtherFormatError:
            raise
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
                f"{path} is not a checkpoint that can be read safely: it is cut short or damaged, "
                "or holds more than weights and plain data. Copy or save it again."
            ) from error


def _other_format(start: bytes, file: BinaryIO) -> str | None:
    if not start.startswith(b"PK"):
        return next((k for k, v in _OTHER_FORMATS.items() if re.match(v, start, re.DOTALL)), None)
    with zipfile.ZipFile(file) as archive:
        names = {name.rpartition("/")[2] for name in archive.namelist()}
    if "constants.pkl" in names:
        return "a TorchScript program"
    return None if "data.pkl" in names else "a zip archive that torch.save did not write"


@lru_cache(maxsize=16)  # most of a small model's reading time, and a run reads one many times
def _require_bounded(pickled: bytes) -> None:
    require_bounded(io.BytesIO(pickled))


def _read_torch_zip(file: BinaryIO) -> Any:
    with zipfile.ZipFile(file) as archive:
        stored = sum(member.compress_size for member in archive.infolist())
        unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > min(limits.CHECKPOINT_BYTES, 4 * stored + 100 * limits.MB):
            raise TooLargeError("it unpacks to far more than weights would")
        for name in filter(lambda name: name.endswith("/data.pkl"), archive.namelist()):
            _require_bounded(archive.read(name))
    file.seek(0)
    names = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(file))
    file.seek(0)
    if foreign := [name for name in names if not _is_stood_in_for(name)]:
        raise _RunsCodeError(*foreign)
    with torch.serialization.safe_globals([(_stand_in(name), name) for name in names]):
        return torch.load(file, map_location="cpu", weights_only=True)


def _read_old_torch_file(file: BinaryIO) -> Any:
    """
    Five pickles, then the bytes of each storage. torch's restricted loader refuses those that hold
    a module, since they come with its source code. That is left behind here.
    """
    storages: dict[str, torch.Tensor] = {}
    unclaimed = file.seek(0, io.SEEK_END)

    def referred_to(reference: Sequence[Any]) -> Any:
        nonlocal unclaimed
        if reference[0] == "module":
            return reference[1]
        _, dtype, key, _, count, view = reference
        if key not in storages:
            if (unclaimed := unclaimed - count * dtype.itemsize) < 0:
                raise EOFError
            storages[key] = torch.zeros(count, dtype=dtype)
        return storages[key][view[1] :] if view else storages[key]

    file.seek(0)
    *_, content, order = (_unpickle(file, referred_to) for _ in range(5))
    for key in order:
        data = storages.pop(key).view(torch.uint8).numpy()
        file.seek(8, io.SEEK_CUR)  # its length again
        data[:] = np.frombuffer(file.read(data.size), np.uint8, data.size)
    if storages:
        raise EOFError
    return content


def _unpickle(file: BinaryIO, referred_to: Callable[[Any], Any] | None = None) -> Any:
    start = file.tell()
    require_bounded(file)
    file.seek(start)
    unpickler = _PlainUnpickler(file, encoding="latin1")
    unpickler.referred_to = referred_to
    return unpickler.load()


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


def _is_stood_in_for(full_name: str) -> bool:
    return full_name.startswith(_STOOD_IN_FOR + pickled_packages())


def _stand_in(full_name: str) -> type:
    module, _, name = full_name.rpartition(".")
    return type(name, (StandIn,), {"__module__": module})


class _PlainUnpickler(pickle.Unpickler):
    """For `.pkl` files, and the pickles in torch's old format."""

    referred_to: Any = None

    def persistent_load(self, reference: Any) -> Any:
        return self.referred_to(reference)

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        full_name = full_name.replace("__builtin__.", "builtins.")
        if module == "torch" and name.endswith("Storage"):
            return torch.serialization.StorageType(name).dtype
        if module == "torch" and isinstance(dtype := vars(torch).get(name), torch.dtype):
            return dtype
        if function := _BUILDERS.get(full_name):
            return lambda *arguments: function(*arguments)  # a pickle can set attributes on it
        if full_name == "dnnlib.util.EasyDict":
            return type(name, (dict,), {})
        if _is_stood_in_for(full_name):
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


def _tensor(storage: torch.Tensor, offset: int, shape: Any, strides: Any, *_: Any) -> torch.Tensor:
    return storage[offset:].as_strided(shape, strides)


def _persistent_object(record: dict[str, Any]) -> StandIn:
    """The record also holds the class's source code, which is left behind."""
    module = _stand_in(record["class_name"])()
    module.__setstate__(record["state"])
    return module


_BUILDERS: dict[str, Callable[..., Any]] = {
    "builtins.set": set,
    "collections.Counter": Counter,
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _: text.encode("latin1"),  # bytes, in protocol 2
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray.scalar": lambda dtype, data: dtype.decode(data).item(),
    "numpy.core.multiarray._reconstruct": lambda *_: _PendingArray(),
    "numpy.core.numeric._frombuffer": _array,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch.device": lambda kind, *_: kind,
    "torch.nn.parameter.Parameter": lambda tensor, *_: tensor,
    "torch.Size": tuple,
    "torch.storage._load_from_bytes": lambda data: _read_old_torch_file(io.BytesIO(data)),
    "torch_utils.persistence._reconstruct_persistent_obj": _persistent_object,
}
