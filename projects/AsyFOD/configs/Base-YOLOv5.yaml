# What the source stage and adaptation share.
MODEL:
  META_ARCHITECTURE: "YOLOv5"
INPUT:
  MOSAIC_PROB: 1.0
SOLVER:
  OPTIMIZER: "AdamW"
  IMS_PER_BATCH: 16
VERSION: 2
