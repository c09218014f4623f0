# The paper's detector, with SSD's Pascal VOC priors, optimiser and length. It needs a GPU.
_BASE_: "Base-SSD.yaml"
MODEL:
  BACKBONE:
    NAME: "build_ssd_vgg16_backbone"
  SSD:
    PRIOR_SIZES: [30, 60, 111, 162, 213, 264, 315]
    ASPECT_RATIOS: [[2], [2, 3], [2, 3], [2, 3], [2], [2]]
    STEPS: [8, 16, 32, 64, 100, 300]
    CLIP_CENTRES: True
    SEPARABLE_HEAD: False
INPUT:
  MAX_SIZE_TRAIN: 300
SOLVER:
  OPTIMIZER: "SGD"
  IMS_PER_BATCH: 32
  BASE_LR: 0.001
  UNTRAINED_LR_FACTOR: 1.0
  WARMUP_ITERS: 500
  MAX_ITER: 120000
  CHECKPOINT_PERIOD: 2000
