"""Our checkpoint format, described in docs/checkpoints.md."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ..config import (
    complete_config,
    flatten,
    get_cfg,
    merge_overrides,
    merge_values,
    read_file,
    require,
)
from ..data.class_map import ClassMap
from ..errors import UserError, refusing_damage, require_format, some_of
from ..files import atomic_write
from ..modeling import Detector, build_detector, detector_type
from ..modeling.foreign_files import import_file, readable_files
from .unpickler import OtherFormatError, read_weights_file
from .zoo_files import resolve

FORMAT_VERSION = 1
DEFAULT_THRESHOLD = 0.25
_COUNTER = ".num_batches_tracked"
_COMPUTED = re.compile(r"^pixel_(mean|std)$|\.cell_anchors\.")

# With those of its kind, the keys that define a detector and its inference. A checkpoint holds no
# others: a model that is handed on tells nothing of its data's paths, and cannot redirect the run
# that loads it.
_DETECTOR_KEYS = (
    "MODEL.META_ARCHITECTURE",
    "MODEL.BACKBONE.NAME",
    "INPUT.FORMAT",
    "INPUT.MAX_SIZE_TRAIN",
    "INPUT.MAX_SIZE_TEST",
    "INPUT.MIN_SIZE_TEST",
    "INPUT.PIXELS.",
    "INPUT.TILES.ASPECT",
    "INPUT.TILES.FRAME",
    "INPUT.TILES.OVERLAP",
    "TEST.DETECTIONS_PER_IMAGE",
)
_RUN_KEYS = tuple(
    f"MODEL.{key}"
    for key in (
        "WEIGHTS",
        "DEVICE",
        "CLASSES",
        "FROM_SOURCE_MODEL",
        "FREEZE_BATCH_NORM",
        "TIMM.PRETRAINED",
    )
)


@dataclass(frozen=True)
class Checkpoint:
    """A detector as read from a file of any supported format."""

    path: Path
    settings: dict[str, Any]  # dotted config keys
    state: dict[str, Tensor]
    training: dict[str, Any] | None = None  # what --resume needs
    has_names: bool = True  # else its classes are a guess, or numbers
    threshold: float = DEFAULT_THRESHOLD  # the lowest score to report, unless the user asks
    class_map: ClassMap | None = None  # that its names have been through

    def merge_into(self, cfg: CfgNode) -> None:
        settings = dict(self.settings)
        if settings.get("INPUT.MAX_SIZE_TEST") == settings.get("INPUT.MAX_SIZE_TRAIN"):
            settings["INPUT.MAX_SIZE_TEST"] = 0  # so that it follows a new training size
        merge_values(cfg, settings, str(self.path))

    def config(self, overrides: Sequence[Any] = ()) -> CfgNode:
        cfg = get_cfg()
        self.merge_into(cfg)
        cfg.MODEL.WEIGHTS = str(self.path)
        merge_overrides(cfg, overrides)
        complete_config(cfg)
        return cfg

    def build(self, cfg: CfgNode) -> Detector:
        """The detector with every weight loaded, in evaluation mode, under `cfg`'s settings."""
        own = get_cfg()
        self.merge_into(own)
        if _architecture(cfg) != _architecture(own):
            raise UserError(
                f"The weights in {self.path} do not fit the config: they are for "
                f"{_architecture(own)}, and it asks for {_architecture(cfg)}. "
                "Remove those MODEL settings, and the file's own apply."
            )
        cfg = cfg.clone()
        cfg.defrost()
        cfg.MODEL.CLASSES = self.classes(cfg)
        with refusing_damage(self.path, "a detector"):
            return self._load_into(build_detector(cfg))

    def _load_into(self, detector: Detector) -> Detector:
        expected = detector.network.state_dict()
        # Files of older torch and Detectron2 lack the counters, and hold what is now computed.
        state = {key: value for key, value in expected.items() if key.endswith(_COUNTER)}
        state |= {k: v for k, v in self.state.items() if k in expected or not _COMPUTED.search(k)}
        require_fit(state, expected, self.path, "the detector")
        detector.network.load_state_dict(state)
        return detector.eval()

    def named(self, cfg: CfgNode) -> "Checkpoint":
        """With the names that it has under `cfg`, whatever becomes of `MODEL.CLASSES`."""
        settings = self.settings | {"MODEL.CLASSES": self.classes(cfg)}
        class_map = ClassMap.read(cfg.DATASETS.CLASS_MAP)
        return replace(self, settings=settings, has_names=True, class_map=class_map)

    def classes(self, cfg: CfgNode) -> list[str]:
        """After `cfg`'s class map, which applies once: twice would undo a trade of two names."""
        own, class_map = self.own_classes(cfg), ClassMap.read(file := cfg.DATASETS.CLASS_MAP)
        if file and self.class_map is None and (run := self.path.with_name("config.yaml")).exists():
            # Of a model that does not record its map, its run's folder tells.
            used = read_file(run).get("DATASETS.CLASS_MAP")
            if used == str(Path(file).expanduser().absolute()):
                return own
        return own if class_map == self.class_map else class_map.of_outputs(own)

    def own_classes(self, cfg: CfgNode) -> list[str]:
        """The file's class names. One that records none takes those of `cfg`."""
        own = self.settings["MODEL.CLASSES"]
        if self.has_names or not cfg.MODEL.CLASSES:
            return own
        require(cfg, "MODEL.CLASSES", len(cfg.MODEL.CLASSES) == len(own), f"{len(own)} names")
        return list(cfg.MODEL.CLASSES)


def require_fit(
    state: dict[str, Tensor], expected: dict[str, Tensor], path: Path, network: str
) -> None:
    """Refuse weights that are not exactly those of `network`, whose state dict is `expected`."""
    shared = [key for key in expected if key in state]
    fitting = {key: None for key in shared if state[key].shape == expected[key].shape}
    faults = {
        "missing": [key for key in expected if key not in state],
        "unexpected": [key for key in state if key not in expected],
        "wrong shape": [key for key in shared if key not in fitting],
        "not finite": [key for key in fitting if not state[key].isfinite().all()],
    }
    if found := [f"{fault}: {some_of(keys, 3)}" for fault, keys in faults.items() if keys]:
        raise UserError(
            f"The weights in {path} do not fit {network} ({'; '.join(found)}). "
            "Use an unmodified checkpoint."
        )


def load_detector(path: str | Path, overrides: Sequence[Any] = ()) -> Detector:
    """A checkpoint of any supported format as a Detectron2 model, in evaluation mode."""
    checkpoint = read_checkpoint(path)
    return checkpoint.build(checkpoint.config(overrides))


def load_config(path: str | Path, overrides: Sequence[Any] = ()) -> CfgNode:
    """A checkpoint's config. For one of ours, `DefaultPredictor` takes it as it is."""
    return read_checkpoint(path).config(overrides)


def read_checkpoint(path: str | Path) -> Checkpoint:
    path = Path(PathManager.get_local_path(resolve(path))).expanduser()
    content, refusal = None, f"{path} holds no detector that fsda knows."
    try:
        content = read_weights_file(path)
    except OtherFormatError as error:
        refusal = str(error)  # an importer may still know it
    with refusing_damage(path, "a detector"):
        if isinstance(content, dict) and "format_version" in content:
            return _read_ours(content, path)
        if found := import_file(path, content):
            return Checkpoint(path, found.settings, found.state, has_names=found.has_names)
    raise UserError(f"{refusal} {readable_files()}")


def _read_ours(content: dict[str, Any], path: Path) -> Checkpoint:
    require_format(content, FORMAT_VERSION, path, "a detector", key="model")
    settings = _detector_settings(flatten(content["config"]), path)
    settings["MODEL.CLASSES"] = list(content["classes"])
    state = {str(key): tensor.detach() for key, tensor in content["model"].items()}
    if not 0 <= (threshold := float(content.get("threshold", DEFAULT_THRESHOLD))) <= 1:
        raise ValueError(f"the threshold is {threshold}")
    class_map = ClassMap(dict(content["class_map"])) if "class_map" in content else None
    training = content.get("training")
    return Checkpoint(path, settings, state, training, threshold=threshold, class_map=class_map)


def save_checkpoint(
    path: Path,
    cfg: CfgNode,
    detector: Detector,
    training: dict[str, Any] | None = None,
    threshold: float = DEFAULT_THRESHOLD,
) -> None:
    config: dict[str, Any] = {}
    for key, value in _detector_settings(flatten(cfg), path).items():
        *sections, name = key.split(".")
        node = config
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    state = detector.network.state_dict()
    content = {
        "format_version": FORMAT_VERSION,
        "config": config,
        "classes": detector.classes,
        "model": {key: tensor.cpu().contiguous() for key, tensor in state.items()},
        **({"training": tree_map_only(Tensor, Tensor.cpu, training)} if training else {}),
    }
    if cfg.DATASETS.CLASS_MAP:
        content["class_map"] = ClassMap.read(cfg.DATASETS.CLASS_MAP).targets
    if threshold != DEFAULT_THRESHOLD:
        content["threshold"] = threshold
    with atomic_write(path) as file:
        torch.save(content, file)


def store_threshold(path: Path, threshold: float) -> None:
    """Into a checkpoint of ours. It is no setting, so a model trained from this one has its own."""
    content = read_weights_file(path) | {"threshold": threshold}
    with atomic_write(path) as file:
        torch.save(content, file)


def _detector_settings(settings: dict[str, Any], path: Path) -> dict[str, Any]:
    cfg, key = get_cfg(), "MODEL.META_ARCHITECTURE"
    merge_values(cfg, {key: settings[key]}, str(path))
    kept = (*_DETECTOR_KEYS, *detector_type(cfg).CONFIG_KEYS)
    return {k: v for k, v in settings.items() if k.startswith(kept) and k not in _RUN_KEYS}


def _architecture(cfg: CfgNode) -> str:
    return detector_type(cfg).describe(cfg)
