# With the LSUN cat generator.
_BASE_: "Base-Clipart.yaml"
SFFSDA:
  LABELS:
    CLASSES: ["cat"]
