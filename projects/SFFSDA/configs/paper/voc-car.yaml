# With the LSUN car generator.
_BASE_: "Base-InDomain.yaml"
DATASETS:
  TEST: ["voc07_test"]
SFFSDA:
  LABELS:
    CLASSES: ["car"]
