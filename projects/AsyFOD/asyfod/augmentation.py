import numpy as np
from detectron2.config import CfgNode

from fsda_core.data import Domain, Sample
from fsda_core.data.pool import ImagePool
from fsda_core.modeling.yolo.augmentation import YoloAugmentation

from .box_exchange import exchange_boxes
from .config import supervises_target


class DomainMixAugmentation(YoloAugmentation):
    """
    AcroFOD's augmentations: splice (a mosaic across the domains), reallocation (a mixup across
    them) and box exchange.

    AcroFOD draws from one list of all images, where the shots are under 1%. Here the chance of
    crossing is a setting, and does not depend on the size of the source.
    """

    def __init__(self, cfg: CfgNode, pool: ImagePool) -> None:
        super().__init__(cfg, pool)
        self.box_exchange = cfg.INPUT.BOX_EXCHANGE
        # Shots that get no detection loss must stay out of the images that do.
        can_cross = len(cfg.DATALOADER.DOMAINS) == 2 and supervises_target(cfg)
        self.cross_domain_prob = cfg.INPUT.CROSS_DOMAIN_PROB if can_cross else 0.0
        if not cfg.INPUT.STRONG_AUGMENTATION:
            self.mosaic_prob = self.mixup_prob = 0.0

    def draw_companion(self, domain: Domain, rng: np.random.Generator) -> Sample:
        crosses = rng.random() < self.cross_domain_prob
        return self.pool.draw(Domain(1 - domain) if crosses else domain, rng)

    def mosaic(self, first: Sample, domain: Domain, rng: np.random.Generator) -> Sample:
        canvas = super().mosaic(first, domain, rng)
        if self.box_exchange == "none":
            return canvas
        return exchange_boxes(canvas, self.box_exchange, rng)
