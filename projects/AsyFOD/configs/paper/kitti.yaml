# Table 2: KITTI to Cityscapes.
_BASE_: "Base-Paper.yaml"
DATASETS:
  TRAIN: ["kitti_car"]
  SHOTS: ["cityscapes_car_shots"]
  TEST: ["cityscapes_car_val"]
SOLVER:
  MAX_ITER: 70125
