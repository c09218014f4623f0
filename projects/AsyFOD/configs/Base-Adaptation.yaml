# What AsyFOD and its baselines share: the start, the augmentation and the schedule.
_BASE_: "Base-YOLOv5.yaml"
MODEL:
  FROM_SOURCE_MODEL: True
DATALOADER:
  DOMAINS: ["source", "target"]
INPUT:
  MIXUP_PROB: 0.4
  MIXUP_MAX_BOXES: 12
SOLVER:
  BASE_LR: 0.0005
  BACKBONE_LR_FACTORS: [2.0, 0.1]
  MAX_ITER: 150
  EMA:
    DECAY: 0.97
    RAMP_ITERS: 10
