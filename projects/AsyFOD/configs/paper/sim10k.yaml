# Table 2: Sim10k to Cityscapes.
_BASE_: "Base-Paper.yaml"
DATASETS:
  TRAIN: ["sim10k_car"]
  SHOTS: ["cityscapes_car_shots"]
  TEST: ["cityscapes_car_val"]
SOLVER:
  MAX_ITER: 93750
