# What every stage and method shares, so that they differ only in what their own files say.
MODEL:
  META_ARCHITECTURE: "YOLOv5"
INPUT:
  MOSAIC_PROB: 1.0
  MIXUP_PROB: 0.243
  BOX_EXCHANGE: "gaussian"
SOLVER:
  OPTIMIZER: "AdamW"
  IMS_PER_BATCH: 16
VERSION: 2
