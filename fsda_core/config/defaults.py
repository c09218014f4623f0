from detectron2 import config as d2_config
from detectron2.config import CfgNode


def get_cfg() -> CfgNode:
    """Detectron2's default config with the core's keys."""
    cfg = d2_config.get_cfg()
    add_core_config(cfg)
    return cfg


def add_core_config(cfg: CfgNode) -> None:
    """Add the core's keys, and give our defaults to those of Detectron2's keys that we read."""
    cfg.SEED = 0
    # Written by the trainer into a run's config.yaml: the folder's format, and hashes of the
    # labels, images and start, by which --resume tells that it continues the same experiment.
    cfg.RUN = CfgNode({"FORMAT_VERSION": 0, "INPUT_DIGEST": "", "IMAGE_DIGEST": ""})

    cfg.MODEL.DEVICE = "auto"  # "cuda" where there is one, else "cpu"
    cfg.MODEL.META_ARCHITECTURE = "YOLOv5"
    cfg.MODEL.BACKBONE.NAME = "build_timm_backbone"
    cfg.MODEL.BACKBONE.FREEZE_AT = 0
    # The class names in output order. Training sets them from the data.
    cfg.MODEL.CLASSES = []
    # True: MODEL.WEIGHTS is a trained source detector, whose classes and anchors are kept.
    # False: it is only a starting point, or empty.
    cfg.MODEL.FROM_SOURCE_MODEL = False

    cfg.MODEL.TIMM = CfgNode()
    # A convolutional timm network with feature maps at strides 8, 16 and 32.
    cfg.MODEL.TIMM.NAME = "mobilenetv4_conv_small.e2400_r224_in1k"
    # Start from its ImageNet weights when MODEL.WEIGHTS is empty.
    cfg.MODEL.TIMM.PRETRAINED = True
    # Keep batch norm's statistics as they are.
    cfg.MODEL.FREEZE_BATCH_NORM = False
    _add_dinov2_config(cfg)
    _add_yolo_config(cfg)
    _add_ssd_config(cfg)

    # Each entry of TRAIN (the source), SHOTS and TEST is a registered name or a path.
    cfg.DATASETS.SHOTS = ()
    # Further target images, for the teacher. Any labels that they have are not read.
    cfg.DATASETS.UNLABELLED = ()
    # A file of `old: new` lines that renames, merges or drops the classes of all these sets.
    cfg.DATASETS.CLASS_MAP = ""
    cfg.DATASETS.PSEUDO_LABELS = CfgNode()
    # Ignore the shots' labels and take the source detector's boxes. Shots given as a folder of
    # images turn this on.
    cfg.DATASETS.PSEUDO_LABELS.ENABLED = False
    cfg.DATASETS.PSEUDO_LABELS.SCORE_THRESH = 0.5

    # What labels DATASETS.UNLABELLED, once, before the first step.
    cfg.TEACHER = CfgNode()
    # The detectors that vote beside MODEL.WEIGHTS. `fsda adapt` trains one, and writes it here.
    cfg.TEACHER.MODELS = ()
    # What that one starts from, as --weights. Empty: none is trained.
    cfg.TEACHER.START = "dinov2-small"
    # Its steps on the source, and on the shots too. 0: those of `fsda adapt` from that start.
    cfg.TEACHER.SOURCE_STEPS = 0
    cfg.TEACHER.ADAPTATION_STEPS = 0
    # The teacher's boxes from this score are labels. 0: calibrated for each class on the shots.
    cfg.TEACHER.SCORE_THRESH = 0.0
    # Those from this multiple of the threshold up to it are neither object nor background.
    cfg.TEACHER.DOUBT_FACTOR = 0.5
    # The labelled images' share of SOLVER.IMS_PER_BATCH. The shots keep up to half of the rest.
    cfg.TEACHER.SHARE = 0.6875
    # `fsda adapt` trains on them for this multiple of its steps on the shots.
    cfg.TEACHER.STEPS_FACTOR = 3
    # With too few images of use, a run trains without them or, if this is True, takes no step.
    # `fsda adapt` sets it, since the stage before has had the shots.
    cfg.TEACHER.REQUIRED = False
    # Leave out the images that nearly copy a test image, and those unlike the shots and the source.
    cfg.TEACHER.DROP_NEAR_COPIES = True
    cfg.TEACHER.DROP_OFF_TOPIC = True

    # Which sets fill a batch: "source", "target" (the shots) or both.
    cfg.DATALOADER.DOMAINS = ("source",)
    # With both, the target's share of SOLVER.IMS_PER_BATCH; each gets at least one image.
    cfg.DATALOADER.TARGET_SHARE = 0.25
    # The threads that decode images. -1: as many as torch has, up to 8.
    cfg.DATALOADER.NUM_WORKERS = -1
    # The most memory that decoded images may take, on the training device of each process.
    cfg.DATALOADER.CACHE_MB = 1024

    cfg.INPUT.FORMAT = "RGB"
    # YOLOv5 scales images so that their long side has this length, a multiple of 32. SSD squeezes
    # them to a square of this side.
    cfg.INPUT.MAX_SIZE_TRAIN = 640
    cfg.INPUT.MAX_SIZE_TEST = 0  # 0: as in training
    cfg.INPUT.MIN_SIZE_TEST = 100_000  # never reached, so that the long side decides. For SSD, 0
    # If not 0, each set's images get the long side at which the small objects of its smallest class
    # measure this many pixels. Training then writes MAX_SIZE_TRAIN and MAX_SIZE_TEST.
    cfg.INPUT.OBJECT_SIZE = 0
    # For images of more than 8 bits, stacks, and those with other channels than grey or RGB.
    cfg.INPUT.PIXELS = CfgNode()
    # The values that become black and white. Empty: MEASURED_RANGE, which training writes.
    cfg.INPUT.PIXELS.RANGE = ()
    cfg.INPUT.PIXELS.MEASURED_RANGE = ()
    # One channel for grey, or those for red, green and blue. They count from 0.
    cfg.INPUT.PIXELS.CHANNELS = ()
    # Of a stack: a plane's number from 0, or "max".
    cfg.INPUT.PIXELS.PLANE = ""
    # Where whole frames would make the objects too small. Training writes the others.
    cfg.INPUT.TILES = CfgNode({"ENABLED": True})
    # The smallest class decides that. False: the median of all boxes.
    cfg.INPUT.TILES.PER_CLASS = True
    # Images are scaled by MAX_SIZE_TEST / FRAME, and cut into tiles of MAX_SIZE_TRAIN. 0: no tiles.
    cfg.INPUT.TILES.FRAME = 0
    cfg.INPUT.TILES.OVERLAP = 0
    # How many times as long as they are wide the training frames were. 0: not known.
    cfg.INPUT.TILES.ASPECT = 0.0
    # The side of the training crops. 0: MAX_SIZE_TRAIN.
    cfg.INPUT.TILES.CROP = 0
    # YOLOv5's augmentation
    cfg.INPUT.MOSAIC_PROB = 1.0
    cfg.INPUT.MIXUP_PROB = 0.0
    # Scenes with more boxes are not blended: their objects would lie on each other. 0: no limit.
    cfg.INPUT.MIXUP_MAX_BOXES = 0
    cfg.INPUT.SCALE_JITTER = 0.5  # zoom by 1 +- this
    cfg.INPUT.SHIFT_JITTER = 0.1  # as a fraction of the size
    cfg.INPUT.HSV_JITTER = (0.015, 0.7, 0.4)  # gains of 1 +- these
    # SSD's augmentation
    cfg.INPUT.SSD = CfgNode(
        {"DISTORT_COLOURS": True, "SHUFFLE_CHANNELS": True, "MAX_ZOOM_OUT": 4.0}
    )

    # Or "Muon" (for new convolutions, with AdamW for the rest), or "SGD" with Nesterov momentum.
    cfg.SOLVER.OPTIMIZER = "AdamW"
    cfg.SOLVER.IMS_PER_BATCH = 16  # source and target together, over all processes
    cfg.SOLVER.MAX_ITER = 1000
    cfg.SOLVER.BASE_LR = 0.001
    # Multiply that by the detector's own factor, in a config that serves every kind of detector.
    cfg.SOLVER.SCALE_LR_BY_DETECTOR = False
    # Without MODEL.WEIGHTS, the layers that start from random weights learn this much faster.
    cfg.SOLVER.UNTRAINED_LR_FACTOR = 5.0
    # With MODEL.WEIGHTS, the factors of the backbone's first and last layer, with a geometric
    # series between them, and that of the prediction layers.
    cfg.SOLVER.BACKBONE_LR_FACTORS = (1.0, 1.0)
    cfg.SOLVER.HEAD_LR_FACTOR = 1.0
    # The rate rises linearly, for at most a quarter of the run, then falls on a cosine to this
    # fraction of its peak.
    cfg.SOLVER.WARMUP_ITERS = 20
    cfg.SOLVER.FINAL_LR_FACTOR = 0.01
    cfg.SOLVER.MOMENTUM = 0.9  # for AdamW, beta 1
    cfg.SOLVER.WEIGHT_DECAY = 0.0005  # on convolution weights only
    cfg.SOLVER.MAX_GRAD_NORM = 10.0  # of all gradients together
    # "float32", "bfloat16", "float16", or "auto": 16 bits where the hardware has them.
    cfg.SOLVER.PRECISION = "auto"
    # On a GPU, run the step as one CUDA graph where the detector allows it.
    cfg.SOLVER.CAPTURE = True
    cfg.SOLVER.CHECKPOINT_PERIOD = 100
    # The saved model is a moving average, with decay DECAY * (1 - exp(-step / RAMP_ITERS)).
    cfg.SOLVER.EMA = CfgNode({"DECAY": 0.9999, "RAMP_ITERS": 2000})

    # Caps both the detector's output and the scoring. Training raises it to twice the boxes of the
    # most crowded source image or shot.
    cfg.TEST.DETECTIONS_PER_IMAGE = 100
    # Also score as AsyFOD's authors do.
    cfg.TEST.ALL_POINT_AP50 = False


def _add_dinov2_config(cfg: CfgNode) -> None:
    dinov2 = cfg.MODEL.DINOV2 = CfgNode()
    # Of the transformer. The published small one has 384 and 12, and the base one 768 and 12.
    dinov2.WIDTH = 384
    dinov2.DEPTH = 12
    dinov2.CHANNELS = 128  # of the neck and the head
    dinov2.TRAINED_BLOCKS = 4  # the last ones
    dinov2.SCORE_THRESH_TEST = 0.003
    dinov2.NMS_THRESH_TEST = 0.6


def _add_yolo_config(cfg: CfgNode) -> None:
    yolo = cfg.MODEL.YOLO = CfgNode()
    # "n", "s", "m", "l" or "x". When set, it takes the place of DEPTH and WIDTH.
    yolo.SIZE = ""
    yolo.DEPTH = 0.33
    yolo.WIDTH = 0.25
    # The release whose layers to build: "v6" (and later), "v5" (and v4) or "v3".
    yolo.LAYOUT = "v6"
    # "silu", "hardswish", "leaky_relu" or "relu". Empty: the layout's own.
    yolo.ACTIVATION = ""
    # Width and height in pixels, for strides 8, 16 and 32.
    yolo.ANCHORS = [
        [[10, 13], [16, 30], [33, 23]],
        [[30, 61], [62, 45], [59, 119]],
        [[116, 90], [156, 198], [373, 326]],
    ]
    # Move the anchors when they match at most 98% of the training boxes.
    yolo.FIT_ANCHORS = True
    # The objectness weight is scaled by (size / 640)^2 and the class weight by classes / 80.
    yolo.BOX_LOSS_WEIGHT = 0.05
    yolo.OBJECTNESS_LOSS_WEIGHT = 1.0
    yolo.CLASS_LOSS_WEIGHT = 0.5
    # For scoring and DefaultPredictor. `fsda predict` uses YOLOv5.for_prediction.
    yolo.SCORE_THRESH_TEST = 0.001
    yolo.NMS_THRESH_TEST = 0.6
    # Average each detection with the boxes that it suppresses.
    yolo.BOX_VOTING = False


def _add_ssd_config(cfg: CfgNode) -> None:
    """The defaults are the light SSD's."""
    ssd = cfg.MODEL.SSD = CfgNode()
    # In pixels: each level's smallest prior, and one more. A cell has a square of that size, one
    # halfway to the next size, and a wide and a tall box for each of its level's ratios.
    ssd.PRIOR_SIZES = [16, 32, 64, 128, 256, 384]
    ssd.ASPECT_RATIOS = [[2, 3], [2, 3], [2, 3], [2, 3], [2]]
    # Pixels between a level's cells. Empty: spread evenly over the image.
    ssd.STEPS = []
    # Move centres that the steps put past the image onto its edge, as Caffe's SSD does.
    ssd.CLIP_CENTRES = False
    # SSDLite's depthwise prediction layers, in the place of 3x3 convolutions.
    ssd.SEPARABLE_HEAD = True
    # For build_ssdlite_backbone: half the channels in the last stage, as in the COCO weights.
    ssd.REDUCED_TAIL = True
    # Filter an image when shrinking it, as our training does. The public SSDs do not.
    ssd.ANTIALIAS = True
    ssd.SCORE_THRESH_TEST = 0.01
    ssd.NMS_THRESH_TEST = 0.45
    ssd.CANDIDATES_PER_CLASS = 400  # that enter NMS
