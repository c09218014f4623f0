"""`fsda factory pretrain`: a small generator for objects that have no public one."""

from pathlib import Path
from statistics import median

import torch
from detectron2.config import CfgNode

from fsda_core.config import flatten
from fsda_core.data import Dataset, Role, load_dataset
from fsda_core.data.intensity import for_training
from fsda_core.log import logger

from .stylegan2 import Discriminator, Gan, Generator
from .stylegan2.autoencoding import AutoencodingTrainer
from .stylegan2.real_images import RealImages
from .stylegan2.run import GanRun
from .stylegan2.trainer import GanTrainer

_FEW_IMAGES = 100


def pretrain(cfg: CfgNode, images: str | Path, out: Path, resume: bool = False) -> Path:
    """
    Train a generator and a discriminator, and return their file, `out/generator.pth`. Resumed
    with more `STEPS`, a finished run goes on.
    """
    settings = cfg.SFFSDA.PRETRAIN
    dataset = for_training(load_dataset(images, Role.IMAGES, cfg), cfg)
    inputs = {"images": dataset.image_digest(), **flatten(settings)}
    del inputs["STEPS"]
    run = GanRun(out, cfg.SEED, inputs, resume)
    if len(dataset.records) < _FEW_IMAGES:
        logger.warning(f"With only {len(dataset.records)} images, the generator will copy them.")
    logger.info(f"A {settings.SIZE}-pixel generator on {len(dataset.records)} images.")
    return run.train(cfg, build_trainer(cfg, dataset), settings.STEPS)


def build_trainer(cfg: CfgNode, dataset: Dataset) -> GanTrainer:
    settings = cfg.SFFSDA.PRETRAIN
    torch.manual_seed(cfg.SEED)
    sides = [4 << block for block in range(settings.SIZE.bit_length() - 2)]
    widths = (settings.CHANNELS_AT_FULL_SIZE * settings.SIZE // side for side in sides)
    channels = [min(width, settings.MAX_CHANNELS) for width in widths]
    generator = Generator(settings.MAPPING_SIZES, channels)
    gan = Gan(generator, margin=_margin(settings, dataset))
    discriminator = Discriminator(channels).to(cfg.MODEL.DEVICE)
    reals = RealImages(dataset, gan.to(cfg.MODEL.DEVICE), settings, cfg.DATALOADER.CACHE_MB)
    kind = AutoencodingTrainer if settings.AUTOENCODER.ENABLED else GanTrainer
    return kind(settings, generator, discriminator, reals)


def _margin(settings: CfgNode, dataset: Dataset) -> int:
    """Wide images that are meant whole keep their shape, since a square would cut their objects."""
    if settings.CROP_SCALE[0] < 1:
        return 0
    shape = median(record["height"] / record["width"] for record in dataset.records)
    return round(settings.SIZE * (1 - min(max(shape, 0.5), 1)) / 2)
