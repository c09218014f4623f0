# The default. At the paper's alpha of 1, alignment's gradient on the backbone is tens of times
# detection's, and the paper's masking starves a class that the shots show once.
_BASE_: "asyfod-paper.yaml"
DATASETS:
  PSEUDO_LABELS:
    SUPERVISED: True  # alignment alone gains nothing from unlabelled shots
ASYFOD:
  IN_FEATURE: "c4"
  DIVISION:
    PER_CLASS: True
  ALIGNMENT:
    ALPHA: 0.01
  HALF_WEIGHT_BOXES: 10
