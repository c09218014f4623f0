# The authors' recipe: YOLOv5x of release 3, from nothing, on both domains for 300 epochs.
MODEL:
  META_ARCHITECTURE: "YOLOv5"
  BACKBONE:
    NAME: "build_yolov5_backbone"
  YOLO:
    SIZE: "x"
    LAYOUT: "v3"
ASYFOD:
  ENABLED: True
  DIVISION:
    ESTIMATOR: "kmeans"
    BETA: 0.2
  ALIGNMENT:
    ALPHA: 1.0
DATALOADER:
  DOMAINS: ["source", "target"]
INPUT:
  MAX_SIZE_TRAIN: 640
  TILES:
    ENABLED: False
  MIXUP_PROB: 0.243
  BOX_EXCHANGE: "gaussian"
SOLVER:
  OPTIMIZER: "SGD"
  IMS_PER_BATCH: 32
  # YOLOv5 sums its loss over the batch, where we take the mean. These are its rate of 0.01 and its
  # decay of 0.0005 for 64 images, in our terms.
  BASE_LR: 0.32
  WEIGHT_DECAY: 0.0000078
  UNTRAINED_LR_FACTOR: 1.0
  MOMENTUM: 0.937
  WARMUP_ITERS: 1000
  FINAL_LR_FACTOR: 0.2
  MAX_GRAD_NORM: 1000000.0
  CHECKPOINT_PERIOD: 1000
TEST:
  ALL_POINT_AP50: True
VERSION: 2
