"""
Turning a public SSD state dict into our config keys and state dict. Ours is named like
torchvision's. The files hold neither priors nor class names, so these are each project's own.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from detectron2.data.datasets.pascal_voc import CLASS_NAMES as VOC_CLASSES
from torch import Tensor
from torchvision.models.detection import SSD300_VGG16_Weights

from ...errors import UserError
from ..foreign_files import Imported, register_importer, state_dict_in

_CLASSIFIER, _REGRESSOR = "head.classification_head.module_list", "head.regression_head.module_list"
_VOC_SIZES, _COCO_SIZES = [30, 60, 111, 162, 213, 264, 315], [21, 45, 99, 153, 207, 261, 315]
_CAFFE_MEAN = [123.0, 117.0, 104.0]
_SSD300 = {
    "MODEL.BACKBONE.NAME": "build_ssd_vgg16_backbone",
    "MODEL.SSD.ASPECT_RATIOS": [[2], [2, 3], [2, 3], [2, 3], [2], [2]],
    "MODEL.SSD.STEPS": [8, 16, 32, 64, 100, 300],
    "MODEL.SSD.SEPARABLE_HEAD": False,
    "INPUT.MAX_SIZE_TRAIN": 300,
}
_CAFFE_STYLE = {**_SSD300, "MODEL.SSD.PRIOR_SIZES": _VOC_SIZES, "MODEL.SSD.CLIP_CENTRES": True}
# By a key that only that layout has: its settings, candidates a class and detections an image.
_LAYOUTS: dict[str, tuple[dict[str, Any], int, int]] = {
    "L2Norm.weight": (_CAFFE_STYLE, 200, 200),  # amdegroot
    "backbone.l2_norm.weight": (_CAFFE_STYLE, 8732, 100),  # lufficc
    "backbone.scale_weight": ({**_SSD300, "MODEL.SSD.PRIOR_SIZES": _COCO_SIZES}, 400, 200),
    "backbone.features.1.3.0.weight": (
        {
            "MODEL.BACKBONE.NAME": "build_ssdlite_backbone",
            "MODEL.SSD.PRIOR_SIZES": [64, 112, 160, 208, 256, 304, 320],
            "MODEL.SSD.ASPECT_RATIOS": [[2, 3]] * 6,
            "MODEL.SSD.SCORE_THRESH_TEST": 0.001,
            "MODEL.SSD.NMS_THRESH_TEST": 0.55,
            "INPUT.MAX_SIZE_TRAIN": 320,
        },
        300,
        300,
    ),
}
_RENAMES = {
    "backbone.body.scale_weight": r"L2Norm\.weight|backbone\.l2_norm\.weight",
    "backbone.body.": r"backbone\.(?=features|extra\.|scale_weight)",
    f"{_CLASSIFIER}.": r"conf\.|box_head\.predictor\.cls_headers\.",
    f"{_REGRESSOR}.": r"loc\.|box_head\.predictor\.reg_headers\.",
}
_VGG_TAIL = {24: "0.1", 26: "0.3", 28: "0.5", 31: "0.7.1", 33: "0.7.3"}


@register_importer("the SSDs of torchvision, amdegroot and lufficc")
def import_ssd(path: Path, content: Any) -> Imported | None:
    state = state_dict_in(content)
    if not any(key in state for key in _LAYOUTS):
        return None
    try:
        return Imported(*_convert(state), has_names=False)
    except KeyError as error:
        raise UserError(f"{path} is an SSD checkpoint without its head: {error}.") from error


def _convert(state: Mapping[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    layout, candidates, detections = next(v for key, v in _LAYOUTS.items() if key in state)
    ours = {_our_name(key): tensor for key, tensor in state.items()}
    settings = {
        **layout,
        "MODEL.META_ARCHITECTURE": "SSD",
        "MODEL.SSD.ANTIALIAS": False,
        "MODEL.SSD.CANDIDATES_PER_CLASS": candidates,
        "INPUT.MIN_SIZE_TEST": 0,
        "TEST.DETECTIONS_PER_IMAGE": detections,
    }
    if layout["INPUT.MAX_SIZE_TRAIN"] == 300:
        ours["backbone.mean"] = torch.tensor(_CAFFE_MEAN).view(3, 1, 1)
        ours["backbone.std"] = torch.ones(3, 1, 1)
        outputs = len(ours[f"{_CLASSIFIER}.0.bias"]) // 4
    else:
        settings["MODEL.SSD.REDUCED_TAIL"] = len(state["backbone.features.1.3.0.weight"]) == 480
        outputs = len(ours[f"{_CLASSIFIER}.0.1.bias"]) // 6
    if "backbone.l2_norm.weight" in state and outputs == 81:
        settings["MODEL.SSD.PRIOR_SIZES"] = _COCO_SIZES
    return settings | {"MODEL.CLASSES": _class_names(outputs - 1)}, ours


def _our_name(key: str) -> str:
    if match := re.fullmatch(r"(?:backbone\.)?(vgg|extras)\.(\d+)\.(\w+)", key):
        part, index, name = match[1], int(match[2]), match[3]
        if part == "extras":
            return f"backbone.body.extra.{1 + index // 2}.{2 * (index % 2)}.{name}"
        place = f"extra.{_VGG_TAIL[index]}" if index in _VGG_TAIL else f"features.{index}"
        return f"backbone.body.{place}.{name}"
    for replacement, pattern in _RENAMES.items():
        key = re.sub(f"^(?:{pattern})", replacement, key)
    return key


def _class_names(count: int) -> list[str]:
    with_gaps = SSD300_VGG16_Weights.COCO_V1.meta["categories"][1:]
    known = (
        list(VOC_CLASSES),
        [category["name"] for category in COCO_CATEGORIES if category["isthing"]],
        [f"unused-{id}" if name == "N/A" else name for id, name in enumerate(with_gaps, start=1)],
    )
    numbers = [str(number) for number in range(1, count + 1)]
    return next((names for names in known if len(names) == count), numbers)
