# Several classes in one image, with the LSUN bedroom generator. Figure 5 has no score.
_BASE_: "Base-InDomain.yaml"
SFFSDA:
  LABELS:
    CLASSES: ["bed", "window"]
