"""`fsda export`."""

import json
from pathlib import Path
from typing import Any

import onnx
from torch.onnx import OnnxExporterError

from ..data.raw_images import PixelRule
from ..engine import Predictor
from ..errors import UserError
from ..files import atomic_write, require_new
from ..log import logger
from ..ops.native import using
from .graph import onnx_model

FORMAT_VERSION = 1


def export_onnx(
    model: str | Path, out: str | Path, threshold: float | None = None, size: int | None = None
) -> Path:
    """Write a detector to the new file `out`. The options are those of `fsda predict`."""
    if (out := Path(out).expanduser()).suffix.lower() != ".onnx":
        raise UserError(f"fsda exports only ONNX, so the name {out} must end in .onnx.")
    require_new(out)
    with using("reference"):
        predictor = Predictor(model, threshold, size, ["MODEL.DEVICE", "cpu"])
        kind = predictor.detector.describe(predictor.cfg)
        if not predictor.detector.EXPORTS:
            raise UserError(f"{model} is a {kind}, which only its own library can export.")
        try:
            content = onnx_model(predictor.detector)
        except OnnxExporterError as error:
            raise UserError(
                f"torch cannot export {model}, a {kind}: {error.__cause__ or error}\n"
                "See docs/deployment.md for what a detector's code must keep to."
            ) from error
    metadata = {
        "format_version": FORMAT_VERSION,
        "classes": predictor.classes,
        "threshold": predictor.threshold,
        "preprocessing": _preprocessing(predictor),
    }
    onnx.helper.set_model_props(content, {k: json.dumps(v) for k, v in metadata.items()})
    with atomic_write(out) as file:
        file.write(content.SerializeToString())
    logger.info(
        f"{out} takes an RGB image of any size, and gives the boxes that score above "
        f"{predictor.threshold:g}. docs/deployment.md has an example."
    )
    return out


def _preprocessing(predictor: Predictor) -> dict[str, Any]:
    """What a caller does to a file's pixels, and what the graph then does itself."""
    pixels = predictor.cfg.INPUT.PIXELS
    rule = PixelRule.from_config(predictor.cfg)
    return {
        "input": "uint8 [height, width, 3], RGB, upright by its EXIF data, at its own size",
        "black_and_white": list(rule.range or pixels.MEASURED_RANGE) or None,
        "channels": list(rule.channels) or None,
        "plane": rule.plane or None,
        "in_graph": f"images are taken {predictor.detector.resizing}, padded and normalised",
    }
