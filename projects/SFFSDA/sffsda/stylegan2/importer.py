"""
Turning the three public checkpoint formats into ours. rosinality's and TensorFlow's names are
first translated to ADA-PyTorch's. Widths and depths come from the tensors.
"""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fsda_core.errors import UserError
from fsda_core.modeling.pickled_modules import named_modules, named_tensors

State = dict[str, Tensor]
Rules = Mapping[str, str | Callable[[re.Match[str]], str]]


def import_stylegan2(content: Any, path: Path) -> dict[str, Any]:
    """The `generator` and, if the file has one, the `discriminator`, as our files hold them."""
    if isinstance(content, dict) and hasattr(content.get("G_ema"), "_modules"):
        networks = _from_ada(content["G_ema"], content.get("D"), path)
    elif isinstance(content, dict) and isinstance(content.get("g_ema"), dict):
        networks = _from_rosinality(content, path)
    elif (
        isinstance(content, tuple | list) and len(content) == 3 and hasattr(content[2], "variables")
    ):
        networks = _from_tensorflow(content[2], content[1], path)
    else:
        raise UserError(
            f"{path} is not a StyleGAN2 checkpoint of fsda, ADA-PyTorch, TensorFlow or rosinality."
        )
    state = networks["generator"]["state"]
    mapping = [state[f"mapping.{i}.weight"] for i in range(_count(state, r"mapping\.\d+\.weight"))]
    blocks = range(_count(state, r"to_rgb\.\d+\.weight"))
    networks["generator"]["mapping_sizes"] = [mapping[0].shape[1], *map(len, mapping)]
    networks["generator"]["channels"] = [len(state[f"layers.{2 * b}.weight"]) for b in blocks]
    if len(state["to_rgb.0.weight"]) != 3:
        raise _unsupported(path, "a generator of images that are not RGB")
    state.setdefault("w_avg", torch.zeros(len(mapping[-1])))  # zero: to be estimated
    if "discriminator" in networks:
        state = networks["discriminator"]["state"]
        if "blocks.0.skip.weight" not in state:
            raise _unsupported(path, "a discriminator that is not residual")
        widths = [len(state[f"blocks.{b}.conv.weight"]) for b in blocks[:-1]]
        networks["discriminator"]["channels"] = [len(state["conv.weight"]), *widths[::-1]]
    return networks


def _from_ada(generator: Any, discriminator: Any, path: Path) -> dict[str, Any]:
    def setting(network: Any, name: str) -> Any:
        return next((vars(m)[name] for _, m in named_modules(network) if name in vars(m)), None)

    state = dict(named_tensors(generator))
    if "synthesis.input.weight" in state:
        raise _unsupported(path, "a StyleGAN3 generator")
    _require_plain(path, setting(generator, "c_dim"), setting(generator, "architecture") or "skip")
    networks = {
        "generator": {"state": _generator(state), "clamp": setting(generator, "conv_clamp")}
    }
    if discriminator is not None:
        networks["discriminator"] = {
            "state": _discriminator(dict(named_tensors(discriminator))),
            "clamp": setting(discriminator, "conv_clamp"),
            "group_size": setting(discriminator, "group_size") or 4,
        }
    return networks


def _from_tensorflow(generator: Any, discriminator: Any, path: Path) -> dict[str, Any]:
    def variables(network: Any, prefix: str = "") -> State:
        state = {prefix + name: torch.as_tensor(value) for name, value in network.variables}
        for name, component in network.components.items():
            state |= variables(component, f"{name}/")
        return state

    def translated(network: Any) -> State:
        state = {}
        for name, tensor in variables(network).items():
            if name.endswith("weight"):  # [k,k,in,out] or [in,out]
                tensor = tensor.permute(3, 2, 0, 1) if tensor.ndim == 4 else tensor.T
            tensor = tensor.flip(2, 3) if name.endswith("Conv0_up/weight") else tensor
            state[name] = tensor + 1 if name.endswith("mod_bias") else tensor
        return _renamed(state, _TENSORFLOW)

    options, state = generator.static_kwargs, translated(generator)
    if not any(name.endswith("affine.weight") for name in state):
        raise _unsupported(path, "a generator older than StyleGAN2")
    _require_plain(path, options.get("label_size"), options.get("architecture", "skip"))
    networks = {"generator": {"state": _generator(state), "clamp": options.get("conv_clamp")}}
    if discriminator is not None:
        networks["discriminator"] = {
            "state": _discriminator(translated(discriminator)),
            "clamp": discriminator.static_kwargs.get("conv_clamp"),
            "group_size": discriminator.static_kwargs.get("mbstd_group_size") or 4,
        }
    return networks


def _from_rosinality(content: dict[str, Any], path: Path) -> dict[str, Any]:
    def layer(index: int) -> str:
        return f"synthesis.b{4 << (index + 1) // 2}.conv{1 - index % 2}."

    generator_rules: Rules = {
        r"^style\.(\d+)": lambda m: f"mapping.fc{int(m[1]) - 1}",
        r"^input\.input": "synthesis.b4.const",
        r"^conv1\.": layer(0),
        r"^convs\.(\d+)\.": lambda m: layer(int(m[1]) + 1),
        r"^noises\.noise_(\d+)": lambda m: layer(int(m[1])) + "noise_const",
        r"^to_rgb1": "synthesis.b4.torgb",
        r"^to_rgbs\.(\d+)": lambda m: f"synthesis.b{8 << int(m[1])}.torgb",
        r"conv\.modulation": "affine",
        r"(conv|activate)\.(weight|bias)": r"\2",
        r"noise\.weight": "noise_strength",
    }
    state = _generator(_renamed(content["g_ema"], generator_rules))
    if "latent_avg" in content:
        state["w_avg"] = content["latent_avg"].flatten()
    for index in range(_count(state, r"layers\.\d+\.weight")):  # early files have no stored noise
        side, seed = 4 << (index + 1) // 2, torch.Generator().manual_seed(index)
        state.setdefault(f"layers.{index}.noise", torch.randn(side, side, generator=seed))
    networks: dict[str, Any] = {"generator": {"state": state, "clamp": None}}
    if "d" in content:
        resolution = 2 << _count(state, r"to_rgb\.\d+\.weight")
        discriminator_rules: Rules = {
            r"^final_linear\.0": "b4.fc",
            r"^final_linear\.1": "b4.out",
            r"^final_conv": "b4.conv",
            r"^convs\.0": f"b{resolution}.fromrgb",
            r"^convs\.(\d+)": lambda m: f"b{2 * resolution >> int(m[1])}",
            r"conv([12])": lambda m: f"conv{int(m[1]) - 1}",
            r"\.\d\.(weight|bias)": r".\1",
        }
        state = _discriminator(_renamed(content["d"], discriminator_rules))
        networks["discriminator"] = {"state": state, "clamp": None, "group_size": 4}
    return networks


_TENSORFLOW: Rules = {
    r"^dlatent_avg": "mapping.w_avg",
    r"^mapping/Dense": "mapping.fc",
    r"noise(\d+)$": lambda m: f"b{4 << (int(m[1]) + 1) // 2}.conv{1 - int(m[1]) % 2}.noise_const",
    r"synthesis/4x4/Conv/": "synthesis/b4/conv1/",
    r"(\d+)x\d+/": r"b\1/",
    r"Const/|_up|_down": "",
    r"Dense0": "fc",
    r"^Output": "b4.out",
    r"mod_": "affine.",
    r"/": ".",
    r"[A-Z]": lambda m: m[0].lower(),
}
_GENERATOR: Rules = {
    r"^mapping\.fc": "mapping.",
    r"^mapping\.w_avg": "w_avg",
    r"^synthesis\.b4\.const": "constant",
    r"^synthesis\.b(\d+)\.conv(\d)": lambda m: f"layers.{2 * _block(m[1]) - 1 + int(m[2])}",
    r"^synthesis\.b(\d+)\.torgb": lambda m: f"to_rgb.{_block(m[1])}",
    r"affine": "style",
    r"noise_const": "noise",
}
# The number of axes, by a name's end. The formats differ in axes of length one.
_AXES = {"constant": 3, "noise": 2, "noise_strength": 0, "bias": 1}


def _generator(state: State) -> State:
    state = _renamed(state, _GENERATOR)
    for name, tensor in state.items():
        axes = _AXES.get(name.rpartition(".")[2], min(tensor.ndim, 4))
        state[name] = (
            tensor.flatten() if axes == 1 else tensor.reshape(tensor.shape[tensor.ndim - axes :])
        )
    return state


def _discriminator(state: State) -> State:
    top = max(_block(match[1]) for name in state if (match := re.match(r"b(\d+)\.", name)))
    rules: Rules = {
        r"^b\d+\.fromrgb": "from_rgb",
        r"^b4\.conv": "conv",
        r"^b4\.fc": "dense",
        r"^b4\.out": "logit",
        r"^b(\d+)": lambda m: f"blocks.{top - _block(m[1])}",
        r"conv0": "conv",
        r"conv1": "down",
    }
    return _renamed(state, rules)


def _renamed(state: Mapping[str, Tensor], rules: Rules) -> State:
    """Apply each substitution in turn. The fixed filters and TensorFlow's `lod` are left behind."""
    renamed = {}
    for name, tensor in state.items():
        if not re.search(r"resample_filter$|\.kernel$|\blod$", name):
            for pattern, replacement in rules.items():
                name = re.sub(pattern, replacement, name)
            renamed[name] = tensor
    return renamed


def _block(side: str) -> int:
    return int(side).bit_length() - 3


def _count(state: State, pattern: str) -> int:
    return sum(bool(re.fullmatch(pattern, name)) for name in state)


def _require_plain(path: Path, labels: int | None, architecture: str) -> None:
    if labels:
        raise _unsupported(path, f"a conditional generator ({labels} labels)")
    if architecture != "skip":
        raise _unsupported(path, f"a generator of the {architecture!r} architecture")


def _unsupported(path: Path, what: str) -> UserError:
    return UserError(
        f"{path} holds {what}. fsda takes unconditional RGB StyleGAN2s with a skip generator and "
        "a residual discriminator. Use one of those, or train one with `fsda factory pretrain`."
    )
