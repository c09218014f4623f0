# The source stage. Every other method starts from its result.
_BASE_: "Base-YOLOv5.yaml"
DATALOADER:
  DOMAINS: ["source"]
SOLVER:
  BASE_LR: 0.001
  MAX_ITER: 1000
