"""Detectron2's own checkpoints, which are only weights: the config is a file beside them."""

from pathlib import Path
from typing import Any

from detectron2.config import get_cfg
from detectron2.data import MetadataCatalog

from ...config import flatten, merge_values, read_file
from ...errors import UserError
from ..foreign_files import Imported, readable_files, register_importer, state_dict_in
from .rcnn import RCNNDetector
from .retinanet import RetinaNetDetector

_KEYS = ("MODEL.", "INPUT.FORMAT", "INPUT.MIN_SIZE_TEST", "INPUT.MAX_SIZE_TEST", "TEST.DETECTIONS")


@register_importer("Detectron2's weights with their config", last=True)
def import_detectron2(path: Path, content: Any) -> Imported | None:
    state = state_dict_in(content)
    return Imported(_settings(path), state, has_names=False) if state else None


def _settings(weights: Path) -> dict[str, Any]:
    """The dotted config keys that define the detector in `weights`."""
    candidates = [weights.with_suffix(".yaml"), weights.with_name("config.yaml")]
    if (file := next((path for path in candidates if path.is_file()), None)) is None:
        raise UserError(
            f"{weights} holds bare weights. If they are Detectron2's, put its config beside it, as "
            f"{candidates[0].name} or config.yaml. {readable_files()}"
        )
    cfg = get_cfg()
    wanted = {k: v for k, v in read_file(file).items() if k.startswith((*_KEYS, "DATASETS.TRAIN"))}
    merge_values(cfg, wanted, str(file))
    settings = {key: value for key, value in flatten(cfg).items() if key.startswith(_KEYS)}
    del settings["MODEL.WEIGHTS"], settings["MODEL.DEVICE"]

    known = [MetadataCatalog.get(name) for name in cfg.DATASETS.TRAIN if name in MetadataCatalog]
    names = known[0].get("thing_classes", []) if known else []
    kind = RetinaNetDetector if cfg.MODEL.META_ARCHITECTURE == "RetinaNet" else RCNNDetector
    if len(names) != (count := flatten(cfg)[kind.COUNT_KEY]):
        names = [str(number) for number in range(1, count + 1)]
    return settings | {
        "MODEL.CLASSES": list(names),
        "INPUT.MAX_SIZE_TRAIN": cfg.INPUT.MAX_SIZE_TEST,
    }
