# With the LSUN cat generator.
_BASE_: "Base-Comic.yaml"
SFFSDA:
  LABELS:
    CLASSES: ["cat"]
