# What AsyFOD and its baselines share: the start, the augmentation and the schedule.
_BASE_: "Base-YOLOv5.yaml"
MODEL:
  FROM_SOURCE_MODEL: True
DATALOADER:
  DOMAINS: ["source", "target"]
INPUT:
  MIXUP_PROB: 0.243
  BOX_EXCHANGE: "gaussian"
SOLVER:
  BASE_LR: 0.0005
  MAX_ITER: 150
