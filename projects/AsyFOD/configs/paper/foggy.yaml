# Table 1: Cityscapes to Foggy Cityscapes.
_BASE_: "Base-Paper.yaml"
DATASETS:
  TRAIN: ["cityscapes_boxes_train"]
  SHOTS: ["foggy_shots"]
  TEST: ["foggy_val"]
ASYFOD:
  DIVISION:
    ESTIMATOR: "gmm"
INPUT:
  BOX_EXCHANGE: "none"
SOLVER:
  IMS_PER_BATCH: 12
  BASE_LR: 0.12
  MAX_ITER: 74375
