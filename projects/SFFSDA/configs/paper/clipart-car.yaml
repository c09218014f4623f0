# With the LSUN car generator.
_BASE_: "Base-Clipart.yaml"
SFFSDA:
  LABELS:
    CLASSES: ["car"]
