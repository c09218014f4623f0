"""`fsda factory adapt`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from fsda_core.config import require_range
from fsda_core.data import Dataset, Role, load_dataset
from fsda_core.data.images import require_readable
from fsda_core.data.intensity import for_training
from fsda_core.errors import UserError
from fsda_core.log import logger

from ..stylegan2 import Gan
from ..stylegan2.real_images import RealImages
from ..stylegan2.run import GanRun
from .direction import Clip, DirectionLoss
from .trainer import RestylingTrainer


@dataclass(frozen=True)
class Guidance:
    """What is known of the target domain: images, a pair of phrases, both or neither."""

    images: Dataset | None = None
    source_text: str | None = None
    target_text: str | None = None

    @classmethod
    def load(
        cls,
        images: str | Path | None = None,
        source_text: str | None = None,
        target_text: str | None = None,
        cfg: CfgNode | None = None,
    ) -> "Guidance":
        """`cfg` is for `INPUT.PIXELS`, and its `SFFSDA.GUIDANCE` for what is not given."""
        if cfg is not None:
            configured = cfg.SFFSDA.GUIDANCE
            images = (configured.IMAGES or None) if images is None else images
            source_text = (configured.SOURCE_TEXT or None) if source_text is None else source_text
            target_text = (configured.TARGET_TEXT or None) if target_text is None else target_text
        if (source_text, target_text) != (None, None):
            phrases = {(text or "").strip().casefold() for text in (source_text, target_text)}
            if len(phrases - {""}) < 2:
                raise UserError(
                    "Text guidance needs two different phrases: --source-text for what the "
                    "generator draws, such as 'photo', and --target-text, such as 'watercolor'."
                )
        dataset = None
        if images is not None:
            dataset = for_training(load_dataset(images, Role.IMAGES, cfg), cfg)
        require_readable(dataset.records if dataset else ())
        return cls(dataset, source_text, target_text)

    def __bool__(self) -> bool:
        return bool(self.images or self.target_text)

    def identity(self) -> dict[str, Any]:
        images = self.images.image_digest() if self.images else None
        return {"target images": images, "phrases": [self.source_text, self.target_text]}


def adapt_generator(
    cfg: CfgNode, gan: Gan, guidance: Guidance, out: Path, resume: bool = False
) -> Path:
    """Restyle `gan`, and return the restyled generator's file, `out/generator.pth`."""
    settings = cfg.SFFSDA.ADAPT
    if not guidance:
        raise UserError("Restyling needs --target images, the two phrases, or both.")
    require_range(cfg, "SFFSDA.ADAPT.FROZEN_LAYERS", -1, len(gan.generator.layers) - 1)
    inputs = {**gan.identity(), **guidance.identity(), **settings}
    run = GanRun(out, cfg.SEED, inputs, resume)

    reals, directions = None, []
    if guidance.images:
        reals = RealImages(guidance.images, gan, settings, cfg.DATALOADER.CACHE_MB)
        if gan.discriminator is None:
            logger.warning(
                "The generator's file has no discriminator, so a new one first trains alone for "
                f"{settings.DISCRIMINATOR_WARMUP_STEPS} steps. A file with its own discriminator "
                "should do better, and the phrases alone, without --target, need none."
            )
    if guidance.source_text and guidance.target_text:
        for name in settings.CLIP_MODELS:
            clip = Clip(name).to(cfg.MODEL.DEVICE)
            directions.append(DirectionLoss(clip, guidance.source_text, guidance.target_text))
    trainer = RestylingTrainer(settings, cfg.SEED, gan.to(cfg.MODEL.DEVICE), reals, directions)
    return run.train(cfg, trainer, trainer.warmup_steps + settings.STEPS)
