"""`fsda factory pretrain`: a small generator for objects that have no public one."""

from pathlib import Path

import torch
from detectron2.config import CfgNode

from fsda_core.config import flatten
from fsda_core.data import Dataset, Role, load_dataset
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
    settings, dataset = cfg.SFFSDA.PRETRAIN, load_dataset(images, Role.IMAGES, cfg)
    inputs = {"images": dataset.image_digest(), **flatten(settings)}
    del inputs["STEPS"]
    run = GanRun(out, cfg.SEED, inputs, resume)
    if len(dataset.records) < _FEW_IMAGES:
        logger.warning(f"With only {len(dataset.records)} images, the generator will copy them.")
    logger.info(f"A {settings.SIZE}-pixel generator on {len(dataset.records)} images.")
    if settings.AUTOENCODER.ENABLED:
        share = settings.AUTOENCODER.ADVERSARIAL_SHARE
        logger.info(f"The last {share:.0%} of the steps take over twice as long as the others.")
    return run.train(cfg, build_trainer(cfg, dataset), settings.STEPS)


def build_trainer(cfg: CfgNode, dataset: Dataset) -> GanTrainer:
    settings = cfg.SFFSDA.PRETRAIN
    torch.manual_seed(cfg.SEED)
    sides = [4 << block for block in range(settings.SIZE.bit_length() - 2)]
    widths = (settings.CHANNELS_AT_FULL_SIZE * settings.SIZE // side for side in sides)
    channels = [min(width, settings.MAX_CHANNELS) for width in widths]
    gan = Gan(generator := Generator(settings.MAPPING_SIZES, channels))
    discriminator = Discriminator(channels).to(cfg.MODEL.DEVICE)
    reals = RealImages(dataset, gan.to(cfg.MODEL.DEVICE), settings, cfg.DATALOADER.CACHE_MB)
    kind = AutoencodingTrainer if settings.AUTOENCODER.ENABLED else GanTrainer
    return kind(settings, cfg.SEED, generator, discriminator, reals)
