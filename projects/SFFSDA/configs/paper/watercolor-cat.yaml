# With the LSUN cat generator.
_BASE_: "Base-Watercolor.yaml"
SFFSDA:
  LABELS:
    CLASSES: ["cat"]
