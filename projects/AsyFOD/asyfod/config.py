from importlib import resources

from detectron2.config import CfgNode

from fsda_core.config import add_core_config, require, require_choice, require_range
from fsda_core.errors import UserError

METHODS = ("asyfod", "asyfod-paper", "acrofod", "joint", "finetune", "source-only")


def method_config_file(method: str) -> str:
    if method not in METHODS:
        raise UserError(f"There is no method {method!r}. Choose one of {', '.join(METHODS)}.")
    return str(resources.files("asyfod.configs") / f"{method}.yaml")


def add_asyfod_config(cfg: CfgNode) -> None:
    """Add the core's keys and this project's. Equations and tables are the paper's."""
    add_core_config(cfg)

    cfg.ASYFOD = CfgNode()
    # Division, alignment and masking. The baselines leave this off, whatever the keys below say.
    cfg.ASYFOD.ENABLED = False
    # The backbone map that the projection g reads, by its name. On any detector, "c3", "c4" and
    # "c5" are those nearest to strides 8, 16 and 32. Empty: the coarsest, as in the paper.
    cfg.ASYFOD.IN_FEATURE = ""

    cfg.ASYFOD.DIVISION = CfgNode()
    # "l2" (Eq. 4), "kmeans" (Eq. 5) or "gmm" (Eq. 6). Table 6.
    cfg.ASYFOD.DIVISION.ESTIMATOR = "kmeans"
    # beta: the share of source instances that is target-similar.
    cfg.ASYFOD.DIVISION.BETA = 0.2
    # K-means' centres or the GMM's components. The paper gives neither.
    cfg.ASYFOD.DIVISION.NUM_CLUSTERS = 2
    # Take the nearest share of each class, not of all instances together.
    cfg.ASYFOD.DIVISION.PER_CLASS = False

    cfg.ASYFOD.ALIGNMENT = CfgNode()
    # alpha in Eq. 12; 0 turns alignment off. It rises from 0 over RAMP_FRACTION of the run.
    cfg.ASYFOD.ALIGNMENT.ALPHA = 1.0
    cfg.ASYFOD.ALIGNMENT.RAMP_FRACTION = 0.25
    # The two sets of Table 5. One of "dissimilar", "similar" and "source" (both of those) ...
    cfg.ASYFOD.ALIGNMENT.SOURCE_SET = "dissimilar"
    # ... against one of "similar+target", "target" and "similar".
    cfg.ASYFOD.ALIGNMENT.TARGET_SET = "similar+target"
    # The set that gets no gradient: "target", "source" or "none". Table 4.
    cfg.ASYFOD.ALIGNMENT.STOP_GRADIENT = "target"
    # Each set is thinned to this many instances, since MMD's cost is quadratic.
    cfg.ASYFOD.ALIGNMENT.MAX_INSTANCES = 512

    # Which losses leave out the dissimilar instances: "classification" (strategy A of Table 7),
    # "both" (strategy B) or "none".
    cfg.ASYFOD.MASKING = "classification"
    # A dissimilar instance has the weight h / (h + n), where the shots have n boxes of its class
    # and this is h. The paper's masking is 0.
    cfg.ASYFOD.HALF_WEIGHT_BOXES = 0

    # AcroFOD's directed optimisation: the share of a batch's source images, farthest from the
    # target's, that is left out of the loss.
    cfg.ACROFOD = CfgNode({"FILTER_ENABLED": False, "FILTER_SHARE": 0.2})

    # AcroFOD's augmentations, which are the paper's "strong augmentation". Off, images are only
    # zoomed, shifted, recoloured and flipped.
    cfg.INPUT.STRONG_AUGMENTATION = True
    # Splice and reallocation are INPUT.MOSAIC_PROB and INPUT.MIXUP_PROB. This is the chance that
    # each further image in them comes from the other domain.
    cfg.INPUT.CROSS_DOMAIN_PROB = 0.25
    # "none", "direct", "gaussian" or "mixture".
    cfg.INPUT.BOX_EXCHANGE = "none"

    # With unlabelled shots, whether the source detector's boxes also train the detector. In the
    # paper they have no detection loss, and serve division and alignment only.
    cfg.DATASETS.PSEUDO_LABELS.SUPERVISED = False


def supervises_target(cfg: CfgNode) -> bool:
    """Whether the shots' boxes, given or model-labelled, have a detection loss."""
    return cfg.DATASETS.PSEUDO_LABELS.SUPERVISED or not cfg.DATASETS.PSEUDO_LABELS.ENABLED


def check_asyfod_config(cfg: CfgNode) -> None:
    for key, choices in _CHOICES.items():
        require_choice(cfg, key, choices)
    for key, bounds in _RANGES.items():
        require_range(cfg, key, *bounds)
    sets = cfg.ASYFOD.ALIGNMENT
    disjoint = sets.SOURCE_SET == "dissimilar" or sets.TARGET_SET == "target"
    require(cfg, "ASYFOD.ALIGNMENT.TARGET_SET", disjoint, f"'target' against {sets.SOURCE_SET!r}")
    if cfg.ASYFOD.ENABLED or cfg.ACROFOD.FILTER_ENABLED:
        both = len(cfg.DATALOADER.DOMAINS) == 2
        require(cfg, "DATALOADER.DOMAINS", both, "('source', 'target') for this method")


_CHOICES = {
    "ASYFOD.DIVISION.ESTIMATOR": ("l2", "kmeans", "gmm"),
    "ASYFOD.ALIGNMENT.SOURCE_SET": ("dissimilar", "similar", "source"),
    "ASYFOD.ALIGNMENT.TARGET_SET": ("similar+target", "target", "similar"),
    "ASYFOD.ALIGNMENT.STOP_GRADIENT": ("target", "source", "none"),
    "ASYFOD.MASKING": ("classification", "both", "none"),
    "INPUT.BOX_EXCHANGE": ("none", "direct", "gaussian", "mixture"),
}
_RANGES: dict[str, tuple[float, ...]] = {
    "ASYFOD.DIVISION.BETA": (0, 1),
    "ASYFOD.DIVISION.NUM_CLUSTERS": (1,),
    "ASYFOD.ALIGNMENT.ALPHA": (0,),
    "ASYFOD.ALIGNMENT.RAMP_FRACTION": (0, 1),
    "ASYFOD.ALIGNMENT.MAX_INSTANCES": (1,),
    "ASYFOD.HALF_WEIGHT_BOXES": (0,),
    "ACROFOD.FILTER_SHARE": (0, 1),
    "INPUT.CROSS_DOMAIN_PROB": (0, 1),
}
