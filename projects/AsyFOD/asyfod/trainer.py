from collections import Counter

from detectron2.config import CfgNode, get_cfg
from torch import nn

from fsda_core.data import Domain
from fsda_core.data.collage import Augmentation
from fsda_core.data.sampling import Sampler
from fsda_core.engine import Trainer
from fsda_core.modeling import Detector

from .augmentation import DomainMixAugmentation
from .config import add_asyfod_config, check_asyfod_config
from .meta_arch import AsyFOD


class AsyFODTrainer(Trainer):
    """Trains AsyFOD and every baseline; they differ only in their configs."""

    TARGET_KEYS = (*Trainer.TARGET_KEYS, "ASYFOD", "ACROFOD", "INPUT.CROSS_DOMAIN_PROB")

    @classmethod
    def default_config(cls) -> CfgNode:
        cfg = get_cfg()
        add_asyfod_config(cfg)
        return cfg

    @classmethod
    def check_config(cls, cfg: CfgNode) -> None:
        super().check_config(cfg)
        check_asyfod_config(cfg)

    def build_training_model(self, detector: Detector) -> nn.Module:
        shots = self.training_sets.get(Domain.TARGET, [])
        records = (record for data in shots for record in data.records_for(detector.classes))
        counts = Counter(box["category_id"] for r in records for box in r["annotations"])
        return AsyFOD(self.cfg, detector, [counts[i] for i in range(len(detector.classes))])

    def build_augmentation(self, sampler: Sampler) -> Augmentation:
        return DomainMixAugmentation(self.cfg, self.detector)
