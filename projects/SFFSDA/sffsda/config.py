from importlib import resources

from detectron2.config import CfgNode

from fsda_core.config import add_core_config, flatten, require, require_choice, require_range


def config_file(name: str) -> str:
    return str(resources.files("sffsda.configs") / f"{name}.yaml")


def add_sffsda_config(cfg: CfgNode) -> None:
    """Add the core's keys and this project's. Equations are the paper's."""
    add_core_config(cfg)

    factory = cfg.SFFSDA = CfgNode()
    # psi. Lower gives cleaner and less varied images. -1: the generator's own, which is 0.7
    # for a public one. Labels and label heads keep the value that they were made with.
    factory.TRUNCATION = -1.0
    factory.PRETRAIN = _pretraining_config()
    factory.ADAPT = _restyling_config()
    # For a config file: what applies without --target, --source-text and --target-text.
    factory.GUIDANCE = CfgNode({"IMAGES": "", "SOURCE_TEXT": "", "TARGET_TEXT": ""})

    factory.LABELS = CfgNode()
    # N_a: how many images to label.
    factory.LABELS.COUNT = 10
    # The classes to label. Empty: those that the source detector finds in the twins.
    factory.LABELS.CLASSES = []
    # The source detector's boxes count from this score: as drafts, as twin labels, in the guard
    # and in the baselines.
    factory.LABELS.SCORE_THRESH = 0.5
    # Of the labelling page. 0: any free one.
    factory.LABELS.PORT = 0

    factory.HEAD = CfgNode()
    factory.HEAD.WIDTH = 48
    # The heat map's side. 0: half the image's, and at most the paper's 128.
    factory.HEAD.GRID = 0
    factory.HEAD.OPTIMIZER = "AdamW"  # or the paper's "SGD"
    factory.HEAD.LR = 0.003
    factory.HEAD.WEIGHT_DECAY = 0.0001
    factory.HEAD.STEPS = 300
    factory.HEAD.BATCH_SIZE = 8
    # The share of the generator's channels that each training image hides.
    factory.HEAD.DROPOUT = 0.5
    # lambda_off and lambda_size in Eq. 8.
    factory.HEAD.OFFSET_WEIGHT = 1.0
    factory.HEAD.SIZE_WEIGHT = 0.5
    # The held-out IoU costs one more training for each fold. 0 skips it.
    factory.HEAD.FOLDS = 3

    factory.SYNTHESIS = CfgNode({"COUNT": 250, "SCORE_THRESH": 0.3})
    # A detector trains on grids of 1x1 up to this many by this many images.
    factory.MAX_TILES = 1
    # See scenes/. BACKGROUNDS is the images.json of a survey, which `factory run` makes.
    factory.SCENES = CfgNode({"BACKGROUNDS": ""})
    # With it, this share of the training images are target images with up to MAX_OBJECTS pasted in.
    factory.SCENES.SHARE = 0.75
    factory.SCENES.MAX_OBJECTS = 4
    # The share of those that are generated, and not cut from the target images.
    factory.SCENES.GENERATED_SHARE = 0.7
    # The survey's boxes from the first score are labels. Those between the two are not background.
    factory.SCENES.SCORE_THRESH = 0.3
    factory.SCENES.DOUBT_THRESH = 0.06
    # Keep the source detector's classes that the training images do not label. WEIGHT is that of
    # holding its features, as a multiple of the detection loss.
    factory.GUARD = CfgNode({"ENABLED": True, "WEIGHT": 20.0})
    # The saved weights are this much the source detector's if a class is guarded, or if the scenes
    # have fewer than ENOUGH_IMAGES target images.
    factory.GUARD.SOURCE_SHARE = 0.5
    factory.GUARD.ENOUGH_IMAGES = 8

    # In the survey and the batch-norm baseline, the source counts as this many target images.
    factory.BATCH_NORM_PRIOR = 16

    factory.METRICS = CfgNode()
    # `factory run` measures a restyled generator.
    factory.METRICS.ENABLED = True
    # A timm network, whose pooled features are compared.
    factory.METRICS.NETWORK = "resnet18.a1_in1k"
    factory.METRICS.SAMPLES = 256


def _adversarial_config() -> CfgNode:
    """The keys that pretraining and restyling both have."""
    stage = CfgNode()
    stage.BATCH_SIZE = 4
    stage.LR = 0.002
    stage.R1_GAMMA = 10.0
    stage.PATH_WEIGHT = 0.0
    stage.MIXING_PROB = 0.9
    stage.EMA_HALF_LIFE = 100  # steps
    # The chance of each of the discriminator's augmentations starts at AUGMENT_PROB, and can go
    # from 0 to 1 in AUGMENT_RAMP_IMAGES real images. With 0 of those it stays.
    stage.AUGMENT_PROB = 0.0
    stage.AUGMENT_RAMP_IMAGES = 4000
    # A real image is a random crop, whose side is this share of the largest that fits.
    stage.CROP_SCALE = (1.0, 1.0)
    stage.MIRROR = True
    stage.CHECKPOINT_PERIOD = 250
    return stage


def _pretraining_config() -> CfgNode:
    stage = _adversarial_config()
    stage.SIZE = 64
    # The width at side r is min(CHANNELS_AT_FULL_SIZE * SIZE / r, MAX_CHANNELS).
    stage.CHANNELS_AT_FULL_SIZE = 24
    stage.MAX_CHANNELS = 128
    stage.MAPPING_SIZES = [32, 128, 128, 128, 128]  # of z, the hidden layers and w
    # See stylegan2/autoencoding.py. Disabled, it is StyleGAN2's own training, which needs a GPU.
    stage.AUTOENCODER = CfgNode({"ENABLED": True, "LR": 0.02, "KL_WEIGHT": 0.0001})
    stage.AUTOENCODER.NETWORK = "efficientnet_lite0.ra_in1k"
    # After so many steps an adversary alone takes over, at ADVERSARIAL_LR. 0: never. That makes
    # images sharper and shapes less true, which suits cells and not cars.
    stage.AUTOENCODER.REDRAW_STEPS = 0
    stage.AUTOENCODER.ADVERSARIAL_LR = 0.006
    stage.STEPS = 4000
    stage.BATCH_SIZE = 8
    stage.LR = 0.0025
    stage.R1_GAMMA = 0.3
    stage.MIXING_PROB = 0.0
    stage.AUGMENT_RAMP_IMAGES = 20000
    return stage


def _restyling_config() -> CfgNode:
    stage = _adversarial_config()
    # LR and R1_GAMMA hold from 256 pixels on. At 128 the rate is doubled and gamma quartered; at 64
    # again.
    stage.STEPS = 200
    stage.CROP_SCALE = (0.4, 1.0)
    # The steps that the discriminator gets to learn its task before the generator heeds it.
    stage.DISCRIMINATOR_WARMUP_STEPS = 100
    # lambda_1 and lambda_2 in Eq. 5.
    stage.DISTANCE_WEIGHT = 1.0
    stage.DIRECTION_WEIGHT = 1.0
    # Each an open_clip architecture and its weights' tag.
    stage.CLIP_MODELS = ["ViT-B-32-quickgelu/openai"]
    # lambda_f: every so many steps, latents lie within ANCHOR_SIGMA of the anchors.
    stage.ANCHOR_PERIOD = 2
    stage.ANCHOR_SIGMA = 0.1
    # How many styled layers stay as they are: 1 is 4x4, 3 is up to 8x8, 5 up to 16x16. With 0 the
    # mapping trains too. -1: 5 from 256 pixels on, else 3.
    stage.FROZEN_LAYERS = -1
    # The paper trains only the discriminator's last layer and the patch head. A small one's frozen
    # features cannot tell the target's colours, and lead the generator astray.
    stage.FREEZE_DISCRIMINATOR = False
    # Not in the paper; see restyling/colours.py. Without target images the first does not
    # apply, and the second counts a third.
    stage.MATCH_COLOURS = True
    stage.LAYOUT_WEIGHT = 6.0
    # Nor is this; see restyling/texture.py. The timm network is not the one that the metrics use.
    stage.TEXTURE_WEIGHT = 4.0
    stage.TEXTURE_NETWORK = "efficientnet_lite0.ra_in1k"
    return stage


def check_sffsda_config(cfg: CfgNode) -> None:
    def check(key: str, holds: bool, expectation: str) -> None:
        require(cfg, f"SFFSDA.{key}", holds, expectation)

    factory = cfg.SFFSDA
    check("TRUNCATION", factory.TRUNCATION == -1 or 0 <= factory.TRUNCATION <= 2, "from 0 to 2")
    for key, value in flatten(factory).items():
        if type(value) in (int, float):
            require_range(cfg, f"SFFSDA.{key}", *_RANGES.get(key, (0,)))
    require_choice(cfg, "SFFSDA.HEAD.OPTIMIZER", ("AdamW", "SGD"))
    for stage in ("PRETRAIN", "ADAPT"):
        scales = factory[stage].CROP_SCALE
        valid = len(scales) == 2 and _all(scales, int | float) and 0 < scales[0] <= scales[1] <= 1
        check(f"{stage}.CROP_SCALE", valid, "a smallest and a largest share, above 0 and up to 1")
    sizes, models = factory.PRETRAIN.MAPPING_SIZES, factory.ADAPT.CLIP_MODELS
    check("PRETRAIN.SIZE", factory.PRETRAIN.SIZE.bit_count() == 1, "a power of two")
    valid = len(sizes) > 1 and _all(sizes, int) and min(sizes) > 0
    check("PRETRAIN.MAPPING_SIZES", valid, "at least two sizes")
    check("ADAPT.CLIP_MODELS", bool(models) and _all(models, str), "a list of names")
    check("LABELS.CLASSES", _all(factory.LABELS.CLASSES, str), "a list of names")


def _all(values: list, kind: object) -> bool:
    return all(isinstance(value, kind) for value in values)  # type: ignore[arg-type]


_ADVERSARIAL_RANGES: dict[str, tuple[float, ...]] = {
    "STEPS": (1,),
    "BATCH_SIZE": (2,),
    "MIXING_PROB": (0, 1),
    "EMA_HALF_LIFE": (1,),
    "AUGMENT_PROB": (0, 1),
    "CHECKPOINT_PERIOD": (1,),
}
# Every other number is at least 0.
_RANGES: dict[str, tuple[float, ...]] = {
    **{f"{s}.{key}": x for s in ("PRETRAIN", "ADAPT") for key, x in _ADVERSARIAL_RANGES.items()},
    "TRUNCATION": (-1, 2),
    "PRETRAIN.SIZE": (16, 1024),
    "PRETRAIN.CHANNELS_AT_FULL_SIZE": (1, 1024),
    "PRETRAIN.MAX_CHANNELS": (1, 1024),
    "ADAPT.BATCH_SIZE": (3,),  # with two, distance consistency has nothing to compare
    "ADAPT.ANCHOR_PERIOD": (1,),
    "ADAPT.FROZEN_LAYERS": (-1,),
    "LABELS.COUNT": (1, 1000),
    "LABELS.SCORE_THRESH": (0.1, 1),
    "LABELS.PORT": (0, 65535),
    "HEAD.WIDTH": (1,),
    "HEAD.GRID": (0, 512),
    "HEAD.STEPS": (1,),
    "HEAD.BATCH_SIZE": (1,),
    "HEAD.DROPOUT": (0, 0.9),
    "SYNTHESIS.COUNT": (1,),
    "SYNTHESIS.SCORE_THRESH": (0, 1),
    "MAX_TILES": (1, 16),
    "SCENES.SHARE": (0, 1),
    "SCENES.MAX_OBJECTS": (0, 100),
    "SCENES.GENERATED_SHARE": (0, 1),
    "SCENES.SCORE_THRESH": (0.1, 1),
    "SCENES.DOUBT_THRESH": (0, 1),
    "GUARD.SOURCE_SHARE": (0, 1),
    "METRICS.SAMPLES": (4, 100_000),
}
