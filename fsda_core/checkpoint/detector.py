"""Our checkpoint format, described in docs/checkpoints.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ..config import complete_config, flatten, get_cfg, merge_overrides, merge_values
from ..errors import UserError, some_of
from ..files import atomic_write
from ..modeling import YOLOv5, build_detector
from ..modeling.yolo.importer import holds_module, import_yolov5
from ..modeling.yolo.spec import YoloSpec
from .unpickler import read_torch_file

FORMAT_VERSION = 1

# The keys that define a detector and its inference. A checkpoint holds no others: a model that is
# handed on tells nothing of its data's paths, and cannot redirect the run that loads it.
_DETECTOR_KEYS = (
    "MODEL.META_ARCHITECTURE",
    "MODEL.BACKBONE.NAME",
    "MODEL.TIMM.NAME",
    "MODEL.YOLO.SIZE",
    "MODEL.YOLO.DEPTH",
    "MODEL.YOLO.WIDTH",
    "MODEL.YOLO.LAYOUT",
    "MODEL.YOLO.ACTIVATION",
    "MODEL.YOLO.ANCHORS",
    "MODEL.YOLO.SCORE_THRESH_TEST",
    "MODEL.YOLO.NMS_THRESH_TEST",
    "INPUT.FORMAT",
    "INPUT.MAX_SIZE_TRAIN",
    "INPUT.MAX_SIZE_TEST",
    "INPUT.MIN_SIZE_TEST",
    "TEST.DETECTIONS_PER_IMAGE",
)


@dataclass(frozen=True)
class Checkpoint:
    """A detector as read from a file of any supported format."""

    path: Path
    settings: dict[str, Any]  # dotted config keys
    state: dict[str, Tensor]
    training: dict[str, Any] | None = None  # what --resume needs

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

    def build(self, cfg: CfgNode) -> YOLOv5:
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
        cfg.MODEL.CLASSES = own.MODEL.CLASSES
        detector = build_detector(cfg)
        self._require_fit(detector.state_dict())
        detector.load_state_dict(self.state)
        return detector.eval()

    def _require_fit(self, expected: dict[str, Tensor]) -> None:
        shared = [key for key in expected if key in self.state]
        faults = {
            "missing": [key for key in expected if key not in self.state],
            "unexpected": [key for key in self.state if key not in expected],
            "wrong shape": [key for key in shared if self.state[key].shape != expected[key].shape],
            "not finite": [key for key in shared if not self.state[key].isfinite().all()],
        }
        if found := [f"{fault}: {some_of(keys, 3)}" for fault, keys in faults.items() if keys]:
            raise UserError(
                f"The weights in {self.path} do not fit the detector ({'; '.join(found)}). "
                "Use an unmodified fsda or YOLOv5 checkpoint."
            )


def load_detector(path: str | Path, overrides: Sequence[Any] = ()) -> YOLOv5:
    """One of our checkpoints or a public YOLOv5 as a Detectron2 model, in evaluation mode."""
    checkpoint = read_checkpoint(path)
    return checkpoint.build(checkpoint.config(overrides))


def load_config(path: str | Path, overrides: Sequence[Any] = ()) -> CfgNode:
    """A checkpoint's config. For one of ours, `DefaultPredictor` takes it as it is."""
    return read_checkpoint(path).config(overrides)


def read_checkpoint(path: str | Path) -> Checkpoint:
    path = Path(PathManager.get_local_path(str(path))).expanduser()
    content = read_torch_file(path)
    if holds_module(content):
        return Checkpoint(path, *import_yolov5(content, path))
    if not isinstance(content, dict) or "format_version" not in content:
        raise UserError(
            f"{path} is neither an fsda checkpoint nor a YOLOv5 one. "
            "A bare state dict is not enough: use the file that training saved."
        )
    if content["format_version"] != FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {content['format_version']}, and this fsda reads "
            f"version {FORMAT_VERSION}. Upgrade fsda."
        )
    try:
        stored = flatten(content["config"])
        settings = {key: stored[key] for key in _DETECTOR_KEYS if key in stored}
        settings["MODEL.CLASSES"] = content["classes"]
        state = {key: tensor.detach() for key, tensor in content["model"].items()}
    except (KeyError, AttributeError) as error:
        raise UserError(f"{path} is an incomplete fsda checkpoint: {error}.") from error
    return Checkpoint(path, settings, state, content.get("training"))


def save_checkpoint(
    path: Path, cfg: CfgNode, detector: YOLOv5, training: dict[str, Any] | None = None
) -> None:
    config: dict[str, Any] = {}
    for key, value in flatten(cfg).items():
        if key in _DETECTOR_KEYS:
            *sections, name = key.split(".")
            node = config
            for section in sections:
                node = node.setdefault(section, {})
            node[name] = value
    content = {
        "format_version": FORMAT_VERSION,
        "config": config,
        "classes": detector.classes,
        "model": {key: tensor.cpu().contiguous() for key, tensor in detector.state_dict().items()},
        **({"training": tree_map_only(Tensor, Tensor.cpu, training)} if training else {}),
    }
    with atomic_write(path) as file:
        torch.save(content, file)


def _architecture(cfg: CfgNode) -> str:
    name = cfg.MODEL.BACKBONE.NAME
    backbone = cfg.MODEL.TIMM.NAME if name == "build_timm_backbone" else name
    spec = YoloSpec.from_config(cfg)
    return (
        f"{cfg.MODEL.META_ARCHITECTURE} ({backbone}, layout {spec.layout}, {spec.activation}, "
        f"depth {spec.depth:g}, width {spec.width:g})"
    )
