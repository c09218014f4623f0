# Table 5, whose first column is that of Table 4 without strong augmentation.
_BASE_: "table4-stop-target.yaml"
INPUT:
  STRONG_AUGMENTATION: False
