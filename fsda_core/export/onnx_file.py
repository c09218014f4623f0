"""`fsda export`."""

import io
import json
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch

from ..data.raw_images import PixelRule
from ..engine import Predictor
from ..errors import UserError
from ..files import atomic_write, require_new
from ..log import logger
from ..modeling import SSD, YOLOv5
from ..ops.native import using
from .graphs import SSDGraph, TiledYoloGraph, YoloGraph

FORMAT_VERSION = 1
_OPSET = 18  # the first whose Resize filters
_OUTPUTS: dict[str, list[str | int]] = {
    "boxes": ["detections", 4],
    "scores": ["detections"],
    "classes": ["detections"],
}


def export_onnx(
    model: str | Path, out: str | Path, threshold: float | None = None, size: int | None = None
) -> Path:
    """Write a YOLOv5 or an SSD to the new file `out`. The options are those of `fsda predict`."""
    require_new(out := Path(out).expanduser())
    with using("reference"):
        predictor = Predictor(model, threshold, size, ["MODEL.DEVICE", "cpu"])
        graph = _graph_of(predictor, model)
        content = _traced(graph)
    metadata = {
        "format_version": FORMAT_VERSION,
        "classes": predictor.classes,
        "threshold": predictor.threshold,
        "preprocessing": _preprocessing(predictor, graph.scaling),
    }
    onnx.helper.set_model_props(content, {k: json.dumps(v) for k, v in metadata.items()})
    with atomic_write(out) as file:
        file.write(content.SerializeToString())
    logger.info(
        f"{out} takes an RGB image of any size, and gives the boxes that score above "
        f"{predictor.threshold:g}. docs/deployment.md has an example."
    )
    return out


def _graph_of(predictor: Predictor, model: str | Path) -> SSDGraph | YoloGraph:
    cfg, detector = predictor.cfg, predictor.detector
    if isinstance(detector, SSD):
        return SSDGraph(cfg, detector)
    if isinstance(detector, YOLOv5):
        return (TiledYoloGraph if cfg.INPUT.TILES.FRAME else YoloGraph)(cfg, detector)
    raise UserError(
        f"{model} is a {cfg.MODEL.META_ARCHITECTURE}, and fsda exports YOLOv5 and SSD. "
        "Use Detectron2's own tools/deploy/export_model.py."
    )


def _traced(graph: torch.nn.Module) -> onnx.ModelProto:
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # of the constants that a trace rightly keeps
        torch.onnx.export(
            graph.eval(),
            (torch.zeros(75, 100, 3, dtype=torch.uint8),),
            file := io.BytesIO(),  # type: ignore[arg-type]
            input_names=["image"],
            output_names=list(_OUTPUTS),
            dynamic_axes={"image": {0: "height", 1: "width"}},
            opset_version=_OPSET,
            dynamo=False,
        )
    content = onnx.load_from_string(file.getvalue())
    for output in content.graph.output:
        kind = output.type.tensor_type.elem_type
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, _OUTPUTS[output.name]))
    return content


def _preprocessing(predictor: Predictor, scaling: str) -> dict[str, Any]:
    """What a caller does to a file's pixels, and what the graph then does itself."""
    pixels = predictor.cfg.INPUT.PIXELS
    rule = PixelRule.from_config(predictor.cfg)
    return {
        "input": "uint8 [height, width, 3], RGB, upright by its EXIF data, at its own size",
        "black_and_white": list(rule.range or pixels.MEASURED_RANGE) or None,
        "channels": list(rule.channels) or None,
        "plane": rule.plane or None,
        "in_graph": f"{scaling}, and normalised",
    }
