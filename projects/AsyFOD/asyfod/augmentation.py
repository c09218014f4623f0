import torch
from detectron2.config import CfgNode
from torch import Tensor

from fsda_core.config import with_settings
from fsda_core.data import Domain
from fsda_core.data.collage import Collage, Dice, Draw
from fsda_core.modeling import Detector

from .box_exchange import exchange_boxes
from .config import supervises_target


class DomainMixAugmentation:
    """
    AcroFOD's augmentations, around a detector's own recipe: splice (its mosaic, across the
    domains), reallocation (its mixup, likewise) and box exchange.

    AcroFOD draws from one list of all images, where the shots are under 1%. Here the chance of
    crossing is a setting, and does not depend on the size of the source.
    """

    def __init__(self, cfg: CfgNode, detector: Detector) -> None:
        self.box_exchange = cfg.INPUT.BOX_EXCHANGE
        # Shots that get no detection loss must stay out of the images that do.
        can_cross = len(cfg.DATALOADER.DOMAINS) == 2 and supervises_target(cfg)
        self.cross_domain_prob = cfg.INPUT.CROSS_DOMAIN_PROB if can_cross else 0.0
        if not cfg.INPUT.STRONG_AUGMENTATION:
            cfg = with_settings(cfg, {"INPUT.MOSAIC_PROB": 0.0, "INPUT.MIXUP_PROB": 0.0})
            self.box_exchange = "none"
        self.recipe = detector.recipe(cfg).augmentation

    def __call__(self, first: Collage, draw: Draw, dice: Dice) -> Collage:
        def draw_across(domains: Tensor) -> Collage:
            crosses = dice.chance(self.cross_domain_prob, len(domains))
            other = torch.where(domains == Domain.SOURCE, Domain.TARGET, Domain.SOURCE)
            return draw(domains.where(~crosses, other))

        images = self.recipe(first, draw_across, dice)
        if self.box_exchange == "none":
            return images
        return exchange_boxes(images, self.box_exchange, dice)
