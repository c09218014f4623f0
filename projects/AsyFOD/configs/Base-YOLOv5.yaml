# What the source stage and adaptation share. The detector is a YOLOv5, unless MODEL.WEIGHTS holds
# another.
MODEL:
  YOLO:
    CLASS_LOSS_WEIGHT: 2.0
    BOX_VOTING: True
INPUT:
  MOSAIC_PROB: 1.0
SOLVER:
  OPTIMIZER: "AdamW"
  IMS_PER_BATCH: 16
  BACKBONE_LR_FACTORS: [1.0, 0.05]
  HEAD_LR_FACTOR: 3.0
  SCALE_LR_BY_DETECTOR: True
VERSION: 2
