"""`fsda factory synthesize` and `fsda factory sample`."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.structures import Instances
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from fsda_core.data import load_dataset
from fsda_core.data.dataset import annotation
from fsda_core.errors import UserError
from fsda_core.files import require_unused
from fsda_core.log import logger
from fsda_core.report import contact_sheet, save_picture

from .generated_set import GeneratedSet, save_png
from .label_head import LabelHead
from .label_head.head import block_outputs
from .stylegan2 import Gan
from .stylegan2.generator import to_bytes

_STREAM = 2  # of latents; the labelled images come from another
_TRIES_PER_IMAGE = 10
_SHEET = "contact_sheet.jpg"


def synthesize(
    cfg: CfgNode, gan: Gan, head: LabelHead, truncation: float, out: Path, overwrite: bool = False
) -> Path:
    """Write a model-labelled COCO data set into `out`, and return its `images.json`."""
    settings = cfg.SFFSDA.SYNTHESIS
    if not overwrite:
        require_unused(out, (*GeneratedSet.OUTPUTS, _SHEET), "Choose another folder.")
    written = GeneratedSet(out, head.classes, gan, truncation)
    samples = labelled_samples(gan, head, truncation, settings.SCORE_THRESH, cfg.SEED)
    for tried, (z, image, found) in enumerate(samples, start=1):
        # An image without a confident box probably holds an object that the head missed.
        if len(found):
            corners = found.pred_boxes.tensor.double().round(decimals=2).tolist()
            boxes = list(map(annotation, corners, found.pred_classes.tolist()))
            written.add(f"{len(written.boxes):05d}", z, boxes, image)
        if len(written.boxes) == settings.COUNT:
            break
        if tried >= _TRIES_PER_IMAGE * max(len(written.boxes), 20):
            raise UserError(
                f"The label head finds an object in only {len(written.boxes)} of {tried} images. "
                "Label more images, or lower SFFSDA.SYNTHESIS.SCORE_THRESH."
            )
    dataset = load_dataset(written.finish())
    save_picture(contact_sheet(dataset), out / _SHEET)
    logger.info(
        f"{dataset.summary()}. {tried - settings.COUNT} images without a box were left out.\n"
        f"Pictures: {out / _SHEET}"
    )
    return Path(dataset.name)


def labelled_samples(
    gan: Gan, head: LabelHead, truncation: float, threshold: float, seed: int
) -> Iterator[tuple[Tensor, np.ndarray, Instances]]:
    """Endless latents, each with its image and the head's boxes."""
    for turn in count():
        latents = iter(z := gan.latents(16, seed, _STREAM, turn))
        for images, activations in gan.synthesize(z, truncation):
            found = head.detect(block_outputs(activations), threshold)
            for image, boxes in zip(to_bytes(images).contiguous().numpy(), found, strict=True):
                yield next(latents), image, boxes


def sample(gan: Gan, z: Tensor, truncation: float, out: Path) -> None:
    """Write each latent's image to `out`, as PNG files whose names sort in that order."""
    require_unused(out, ["*.png"], "Choose another folder.")
    digits = max(4, len(str(len(z))))
    for index, image in enumerate(gan.render(z, truncation)):
        save_png(image, out / f"{index:0{digits}d}.png")
    logger.info(f"{len(z)} images at truncation {truncation:g}: {out}")


def read_latents(path: Path, gan: Gan) -> Tensor:
    try:
        z = load_file(path).get("z")
    except SafetensorError as error:
        raise UserError(f"{path} is not a safetensors file: {error}.") from error
    size = gan.generator.z_size
    if z is None or z.ndim not in (1, 2) or z.shape[-1] != size or not z.numel():
        found = "none" if z is None else list(z.shape)
        raise UserError(f"{path} needs a tensor `z` of shape [N, {size}], and has {found}.")
    if not z.isfinite().all():
        raise UserError(f"The tensor `z` in {path} is not finite.")
    return z.float().view(-1, size)
