# MobileNetV4 under a small pyramid. It takes any size, and trains on a CPU.
_BASE_: "Base-SSD.yaml"
MODEL:
  BACKBONE:
    NAME: "build_ssd_timm_backbone"
INPUT:
  MAX_SIZE_TRAIN: 320
SOLVER:
  BASE_LR: 0.001
  MAX_ITER: 1500
