# With the LSUN car generator.
_BASE_: "Base-Watercolor.yaml"
SFFSDA:
  LABELS:
    CLASSES: ["car"]
