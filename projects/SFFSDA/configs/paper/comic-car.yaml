# With the LSUN car generator.
_BASE_: "Base-Comic.yaml"
SFFSDA:
  LABELS:
    CLASSES: ["car"]
