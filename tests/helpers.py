import json
import os
import pickle
import types
from pathlib import Path

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from fsda_tools.cli import main

from asyfod import AsyFODTrainer
from asyfod.config import method_config_file
from fsda_core.checkpoint.unpickler import StandIn
from fsda_core.config import as_overrides
from fsda_core.data.targets import Batch, Targets
from fsda_core.modeling import build_detector, dinov2
from sffsda import SFFSDATrainer, load_config
from sffsda.config import config_file

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"

# A detector and a batch small enough to train for a few steps in a test.
TINY_MODEL = [
    *("MODEL.BACKBONE.NAME", "build_yolov5_backbone"),
    *("MODEL.YOLO.WIDTH", "0.0625"),
    *("MODEL.DEVICE", "cpu"),
]
TINY_DINOV2_SIZE = [
    *("MODEL.DINOV2.WIDTH", "64", "MODEL.DINOV2.DEPTH", "4", "MODEL.DINOV2.CHANNELS", "16"),
    *("MODEL.TIMM.PRETRAINED", "False", "MODEL.DEVICE", "cpu"),
]
TINY_DINOV2 = [*as_overrides(dinov2.STARTS["dinov2-small"]), *TINY_DINOV2_SIZE]
TINY_BATCH = ["INPUT.MAX_SIZE_TRAIN", "64", "SOLVER.IMS_PER_BATCH", "4"]
TINY_RCNN = [
    *TINY_BATCH,
    *("MODEL.TIMM.NAME", "mobilenetv4_conv_small_050", "MODEL.TIMM.PRETRAINED", "False"),
    *("MODEL.FPN.OUT_CHANNELS", "16", "MODEL.ROI_BOX_HEAD.FC_DIM", "16", "MODEL.DEVICE", "cpu"),
]
QUICK_FACTORY = [
    *("MODEL.DEVICE", "cpu", "MODEL.TIMM.PRETRAINED", "False"),
    *("SFFSDA.ADAPT.STEPS", "3", "SFFSDA.ADAPT.DISCRIMINATOR_WARMUP_STEPS", "2"),
    *("SFFSDA.METRICS.ENABLED", "False", "SFFSDA.ADAPT.TEXTURE_WEIGHT", "0"),
    *("SFFSDA.HEAD.STEPS", "60", "SFFSDA.HEAD.GRID", "16", "SFFSDA.HEAD.FOLDS", "0"),
    *("SFFSDA.SYNTHESIS.COUNT", "12", "SFFSDA.SYNTHESIS.SCORE_THRESH", "0.15"),
    *("SOLVER.MAX_ITER", "2", "SOLVER.IMS_PER_BATCH", "4"),
]


def unavailable(reason):
    """Skip a test whose material is missing, except in CI, which must have it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared(relative):
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        unavailable(f"needs ../shared/{relative}")
    return path


def as_typed(*arguments):
    """A test varies a command by adding a flag again, which here replaces the earlier one."""
    words = list(map(str, arguments))
    for word in [word for word in words if word.startswith("--")]:
        if words.count(word) > 1:
            place = words.index(word)
            del words[place : place + (1 if word in ("--resume", "--compare") else 2)]
    return words


def fsda(*arguments):
    main(as_typed(*arguments))


def error_of(*arguments):
    with pytest.raises(SystemExit) as stopped:
        fsda(*arguments)
    return stopped.value.code


def tiny_config(method="source-only", *overrides):
    return AsyFODTrainer.load_config(method_config_file(method), TINY_MODEL, TINY_BATCH, overrides)


def tiny_detector(classes, *overrides):
    torch.manual_seed(0)
    return build_detector(tiny_config("source-only", "MODEL.CLASSES", classes, *overrides))


def tiny_ssd_config(*overrides):
    offline = ["MODEL.TIMM.PRETRAINED", False, "MODEL.DEVICE", "cpu"]
    return SFFSDATrainer.load_config(config_file("ssd-light"), offline, TINY_BATCH, overrides)


def faster_rcnn_run(parent):
    """A folder as Detectron2's own trainer leaves it."""
    cfg = get_cfg()
    levels = ["p2", "p3", "p4", "p5"]
    cfg.merge_from_list(
        [
            *("MODEL.DEVICE", "cpu", "MODEL.BACKBONE.NAME", "build_resnet_fpn_backbone"),
            *("MODEL.RESNETS.DEPTH", 18, "MODEL.RESNETS.RES2_OUT_CHANNELS", 64),
            *("MODEL.RESNETS.OUT_FEATURES", ["res2", "res3", "res4", "res5"]),
            *(
                "MODEL.FPN.IN_FEATURES",
                ["res2", "res3", "res4", "res5"],
                "MODEL.FPN.OUT_CHANNELS",
                16,
            ),
            *("MODEL.RPN.IN_FEATURES", levels, "MODEL.ROI_HEADS.IN_FEATURES", levels),
            *("MODEL.RPN.POST_NMS_TOPK_TEST", 20, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 16),
            *("MODEL.ROI_HEADS.NAME", "StandardROIHeads", "MODEL.ROI_HEADS.NUM_CLASSES", 3),
            *("MODEL.ROI_BOX_HEAD.NAME", "FastRCNNConvFCHead", "MODEL.ROI_BOX_HEAD.NUM_FC", 1),
            *("MODEL.ROI_BOX_HEAD.FC_DIM", 16, "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION", 3),
            *("MODEL.PIXEL_STD", [57.0] * 3, "INPUT.MIN_SIZE_TEST", 96, "INPUT.MAX_SIZE_TEST", 160),
            *("DATASETS.TRAIN", ("demo_source",)),
        ]
    )
    torch.manual_seed(0)
    (folder := parent / "theirs").mkdir()
    DetectionCheckpointer(build_model(cfg), str(folder)).save("model_final", iteration=9)
    cfg.MODEL.WEIGHTS = str(folder / "model_final.pth")
    (folder / "config.yaml").write_text(cfg.dump())
    return cfg


def factory_config(detector=None, *overrides):
    return load_config(detector, [*QUICK_FACTORY, *overrides])


def instances(boxes, classes=None, size=(64, 64), **fields):
    return Instances(
        size,
        gt_boxes=Boxes(torch.tensor(boxes, dtype=torch.float32).view(-1, 4)),
        gt_classes=torch.tensor(classes or [0] * len(boxes), dtype=torch.int64),
        **{name: torch.as_tensor(value) for name, value in fields.items()},
    )


def batch_of(inputs, step=0):
    """Of Detectron2's inputs of one size, each with its `domain`."""
    images, domains = (
        torch.stack([torch.as_tensor(x[k]) for x in inputs]) for k in ("image", "domain")
    )
    return Batch(images, Targets.of([x["instances"] for x in inputs]), domains, torch.tensor(step))


def features_of(detector, inputs):
    return detector.features(detector.stacked([x["image"] for x in inputs]))


def matches_in_order(boxes, anchors, stride, grid):
    """YOLOv5's assignment as loops: each match's box, anchor and cell, for centres and sizes."""
    height, width = grid
    for side, (dx, dy) in enumerate([(0, 0), (-0.5, 0), (0, -0.5), (0.5, 0), (0, 0.5)]):
        for anchor, shape in enumerate(anchors):
            for index, box in enumerate(boxes):
                x, y = (box[:2] / stride).tolist()
                margin = [1.25, x, y, width - x, height - y][side]
                ratios = box[2:] / shape
                if margin % 1 < 0.5 and margin > 1 and max(*ratios, *1 / ratios) < 4:
                    yield index, anchor, (min(int(x + dx), width - 1), min(int(y + dy), height - 1))


def edited_labels(labels, destination, edit):
    """A copy of a COCO file after `edit(content)`, still pointing at the same images."""
    content = json.loads(labels.read_text())
    for image in content["images"]:
        image["file_name"] = str(labels.parent / image["file_name"])
    edit(content)
    destination.write_text(json.dumps(content))
    return destination


def same_weights(first, second):
    a, b = (torch.load(path, weights_only=True)["model"] for path in (first, second))
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def foreign_module(full_name, children=(), **attributes):
    """An object that pickles as a torch module of a class that is not installed."""
    module, _, name = full_name.rpartition(".")
    instance = type(name, (StandIn,), {"__module__": module})()
    vars(instance).update(_modules=dict(children), _parameters={}, _buffers={})
    vars(instance).update(attributes)
    return instance


class _ForeignPickler(pickle._Pickler):
    def save_global(self, obj, name=None):
        if isinstance(obj, type) and issubclass(obj, StandIn):
            self.write(pickle.GLOBAL + f"{obj.__module__}\n{obj.__name__}\n".encode())
        else:
            super().save_global(obj, name)


def save_foreign(content, path):
    """Save stand-ins under their original classes' names, as the public checkpoints have them."""
    torch.save(content, path, types.SimpleNamespace(__name__="foreign", Pickler=_ForeignPickler))
    return path
