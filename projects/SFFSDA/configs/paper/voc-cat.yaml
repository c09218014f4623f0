# With the LSUN cat generator.
_BASE_: "Base-InDomain.yaml"
DATASETS:
  TEST: ["voc07_test"]
SFFSDA:
  LABELS:
    CLASSES: ["cat"]
