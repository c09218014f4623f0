# Source and shots together, with no further loss: the paper's "Baseline".
_BASE_: "Base-Adaptation.yaml"
DATASETS:
  PSEUDO_LABELS:
    SUPERVISED: True  # the baselines have no other use for unlabelled shots
