"""Merging files and overrides into a config: never running code, and naming what is wrong."""

import ast
import difflib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode

from ..errors import UserError
from ..log import logger
from ..parsing import require_plain_yaml

_KINDS = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}
# The keys that Detectron2's main branch has added since 0.6, with the values that act as 0.6 does.
_NEWER_KEYS = {
    "DATALOADER.REPEAT_SQRT": True,
    "FLOAT32_PRECISION": "",
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES": 50,
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": False,
    "SOLVER.BASE_LR_END": 0.0,
    "SOLVER.NUM_DECAYS": 3,
    "SOLVER.RESCALE_INTERVAL": False,
}


class _FileLoader(CfgNode):
    @classmethod
    def _open_cfg(cls, filename: str) -> Any:
        # Only local YAML files: through _BASE_, one config must not read or fetch anything else.
        if not filename.lower().endswith((".yaml", ".yml")) or "://" in filename:
            raise UserError(f"{filename} is not a config file, which is a local .yaml or .yml.")
        require_plain_yaml(Path(filename))
        return open(filename, "rb")  # as text, the machine's locale would decode it


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys as dotted ones: `{"SOLVER.BASE_LR": 0.001, ...}`."""
    flat = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def as_lists(value: Any) -> Any:
    """`value` as it reads back from YAML, which has no tuples. For comparing settings."""
    return [as_lists(item) for item in value] if isinstance(value, list | tuple) else value


def read_file(path: str | Path) -> dict[str, Any]:
    """The dotted keys of a YAML file and those it inherits through `_BASE_`."""
    try:
        return _migrated(flatten(_FileLoader.load_yaml_with_base(str(path), allow_unsafe=False)))
    except UserError as error:
        if str(path) in str(error):
            raise
        raise UserError(f"{path}, through _BASE_: {error}") from error
    except OSError as error:
        raise UserError(f"Cannot read the config file {path}: {error}") from error
    except RecursionError as error:
        raise UserError(f"{path} includes itself. Check its _BASE_ and aliases.") from error
    except (TypeError, AttributeError) as error:
        raise UserError(f"{path} is empty, or not a YAML mapping of config keys.") from error
    except (yaml.YAMLError, ValueError, AssertionError) as error:
        raise UserError(f"{path} is not a plain YAML mapping of config keys: {error}") from error


def _migrated(values: dict[str, Any]) -> dict[str, Any]:
    """The `config.yaml` of a run that had the mean teacher's keys, in today's."""
    if not (values.get("RUN.FORMAT_VERSION") and "MEAN_TEACHER.SHARE" in values):
        return values
    kept = {key: value for key, value in values.items() if not key.startswith("MEAN_TEACHER.")}
    if not values.get("DATASETS.UNLABELLED"):
        return kept
    own = {key: values[f"MEAN_TEACHER.{key}"] for key in ("SHARE", "SCORE_THRESH")}
    own |= {"START": "", "STEPS_FACTOR": 1, "DROP_NEAR_COPIES": False}
    return kept | flatten(own, "TEACHER.")


def as_overrides(values: Mapping[str, Any]) -> list[Any]:
    """`KEY VALUE` pairs, without those whose value is None, as for a flag that is not given."""
    return [item for pair in values.items() if pair[1] is not None for item in pair]


def with_settings(cfg: CfgNode, values: Mapping[str, Any]) -> CfgNode:
    """A copy with these dotted keys."""
    (cfg := cfg.clone()).defrost()
    merge_values(cfg, values, "the settings")
    return cfg


def merge_overrides(cfg: CfgNode, overrides: Sequence[Any]) -> None:
    """Merge `KEY VALUE` pairs, as typed on the command line or as Python values."""
    if flag := next((key for key in overrides[::2] if str(key).startswith("-")), None):
        raise UserError(f"{flag} stands among the KEY VALUE pairs. Put flags before them.")
    if len(overrides) % 2:
        typed = " ".join(map(str, overrides))
        raise UserError(f"Config overrides are KEY VALUE pairs, but one lacks a half: {typed}")
    merge_values(cfg, dict(zip(overrides[::2], overrides[1::2], strict=True)), "the overrides")


def merge_values(cfg: CfgNode, values: Mapping[str, Any], origin: str) -> None:
    """Set dotted keys. `origin` says where they come from, for messages."""
    known = flatten(cfg)
    for key, value in values.items():
        if (key := str(key)) not in known:
            if key in _NEWER_KEYS:
                _pass_over(key, value, origin)
                continue
            if any(name.startswith(f"{key}.") for name in known):
                raise UserError(f"{key} in {origin} is a section: set a key in it, or remove it.")
            close = difflib.get_close_matches(key.upper(), known, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise UserError(f"{key} in {origin} is not a config key.{hint}")
        *sections, name = key.split(".")
        try:
            reduce(getattr, sections, cfg)[name] = _convert(_typed(key, value), known[key])
        except TypeError:
            kind = _KINDS.get(type(known[key]), "a list")
            raise UserError(f"{key} in {origin} must be {kind}, not {value!r}.") from None


def _pass_over(key: str, value: Any, origin: str) -> None:
    """A key that the installed Detectron2 lacks."""
    if value in (usual := _NEWER_KEYS[key], str(usual)):
        return
    fault = f"{key} in {origin} is {value!r}, which only Detectron2's main branch implements"
    if key.endswith(".USE_SIGMOID_CE"):
        raise UserError(f"{fault}. Without it the model's scores are wrong: install that branch.")
    logger.warning(f"{fault}. It is ignored.")


def _typed(key: str, value: Any) -> Any:
    """A lone number means what its key needs."""
    if key == "INPUT.PIXELS.CHANNELS" and str(value).isdecimal():
        return [int(value)]
    return str(value) if key == "INPUT.PIXELS.PLANE" and type(value) is int else value


def _convert(value: Any, current: Any) -> Any:
    """Give `value` the type of `current`, where that loses nothing."""
    if isinstance(value, Path):
        value = str(value)
    if isinstance(value, str) and not isinstance(current, str):
        text = value
        with suppress(ValueError, SyntaxError, MemoryError, RecursionError, TypeError):
            value = ast.literal_eval(text.capitalize() if isinstance(current, bool) else text)
        if isinstance(current, list | tuple) and not isinstance(value, list | tuple):
            value = [text] if text else []  # DATASETS.TEST test.json
    if isinstance(current, list | tuple) and isinstance(value, list | tuple):
        return type(current)(value)
    if type(current) is float and type(value) is int:
        return float(value)
    if current is None or type(value) is type(current):
        return value
    raise TypeError
